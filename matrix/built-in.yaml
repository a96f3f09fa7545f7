# The matrix of a project that has no lanes.yaml.

lanes:
  asan:
    sanitizers: [address]
    test: { exclude_labels: [noasan] }
  tsan:
    sanitizers: [thread]
    test: { exclude_labels: [notsan] }
  ubsan:
    sanitizers: [undefined]
    test: { exclude_labels: [noubsan] }
  asan-ubsan:
    sanitizers: [address, undefined]
    test: { exclude_labels: [noasan, noubsan] }
  msan:
    sanitizers: [memory]
    toolchain: clang # gcc has no MemorySanitizer
    test: { exclude_labels: [nomsan] }

workflows:
  pr: [asan-ubsan, tsan]
  nightly:
    - asan-ubsan
    - { lane: tsan, repeat: 32 }
