# In the style of IREE's ThreadSanitizer job. sccache is used when it is on PATH.
#
#   IREE_VULKAN_DISABLE=0 IREE_DRIVER_VULKAN=ON lanes run --matrix iree.yaml

toolchains:
  clang-lld: { cc: clang, cxx: clang++, linker: lld }

lanes:
  tsan:
    sanitizers: [thread]
    toolchain: clang-lld
    build:
      type: RelWithDebInfo
      defines:
        IREE_ENABLE_ASSERTIONS: ON
        IREE_BUILD_PYTHON_BINDINGS: OFF
        IREE_HAL_DRIVER_CUDA: ${IREE_DRIVER_CUDA:-OFF}
        IREE_HAL_DRIVER_HIP: ${IREE_DRIVER_HIP:-OFF}
        IREE_HAL_DRIVER_VULKAN: ${IREE_DRIVER_VULKAN:-OFF}
      targets: [all, iree-test-deps] # the tests' inputs are not part of `all`
    test:
      env:
        IREE_CUDA_DISABLE: ${IREE_CUDA_DISABLE:-1}
        IREE_HIP_DISABLE: ${IREE_HIP_DISABLE:-1}
        IREE_VULKAN_DISABLE: ${IREE_VULKAN_DISABLE:-1}
      exclude_labels: [notsan]
    stress:
      - { names: "^iree/(base|task)/", repeat: 32 }
    when:
      - if: { os: macos }
        build:
          defines:
            IREE_HAL_DRIVER_CUDA: OFF
            IREE_HAL_DRIVER_HIP: OFF
            IREE_HAL_DRIVER_VULKAN: OFF

workflows:
  pr: [tsan]
