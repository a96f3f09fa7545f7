# Sanitizer lanes. `lanes plan` shows what they would do, and `lanes schema` lists every key.

defaults:
  build:
    defines: { BUILD_TESTING: ON }
  # toolchain: clang
  # packages: { apt: [libssl-dev] }   # what CI installs before it builds

lanes:
  asan-ubsan:
    sanitizers: [address, undefined]
    test:
      exclude_labels: [noasan, noubsan]

  tsan:
    sanitizers: [thread]
    test:
      exclude_labels: [notsan]
    # suppressions: [ci/tsan.supp]
    # stress:                         # repeat only these tests, rather than all
    #   - { names: "queue|pool" }

workflows:
  pr: [asan-ubsan, tsan]
  nightly:
    - asan-ubsan
    - { lane: tsan, repeat: 32, shards: 2 }
