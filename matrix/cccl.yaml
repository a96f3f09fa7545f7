# In the style of NVIDIA CCCL: one ThreadSanitizer lane, defined once, in two workflows.

lanes:
  tsan:
    sanitizers: [thread]
    toolchain: gcc-toolset-13
    paths: [c/, cub/, libcudacxx/, thrust/, cmake/, CMakeLists.txt]
    build:
      type: RelWithDebInfo
      defines: { CMAKE_CXX_STANDARD: 20 }
    test:
      exclude_labels: [notsan]
      timeout_scale: 3
    when:
      - if: { gpu: false }
        test: { exclude_labels: [gpu] }

workflows:
  pr: [tsan]
  nightly:
    - { lane: tsan, repeat: 100, shards: 4 }
