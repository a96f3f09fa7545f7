//! Small C programs that many tests use.

pub const CLEAN: &str = "int main(void) { return 0; }\n";

/// The bug is on line 4.
pub const OVERFLOW: &str = "#include <stdlib.h>
int main(void) {
  char *bytes = malloc(8);
  bytes[8] = 1;
  free(bytes);
  return 0;
}
";

/// Both accesses are on line 5. The exit code is the number of arguments.
pub const RACE: &str = "#include <pthread.h>
#include <stdatomic.h>
static volatile int shared;
static atomic_int done;
__attribute__((noinline)) static void touch(void) { shared = 1; }
static void *other(void *unused) {
  touch();
  atomic_store_explicit(&done, 1, memory_order_relaxed);
  return unused;
}
int main(int argc, char **argv) {
  pthread_t thread;
  pthread_create(&thread, 0, other, 0);
  while (!atomic_load_explicit(&done, memory_order_relaxed)) {}
  touch();
  pthread_join(thread, 0);
  return argc - 1;
}
";

pub const COMPILERS: [&str; 2] = ["gcc", "clang-19"];
pub const RUNNERS: [&str; 2] = ["--runner=native", "--runner=ctest"];

/// A project whose tests are shell commands, as `sh_test(name [[command]] PROPERTY value...)`.
/// Each first runs `$0`, a clean instrumented program.
pub fn shell_suite(tests: &str) -> crate::sandbox::Sandbox {
    let helper = "add_executable(fine clean.c)
function(sh_test name command)
  add_test(NAME ${name} COMMAND sh -c \"\\\"$0\\\"; ${command}\" $<TARGET_FILE:fine>)
  if(ARGN)
    set_tests_properties(${name} PROPERTIES ${ARGN})
  endif()
endfunction()
";
    let sandbox = crate::sandbox::Sandbox::new().file("clean.c", CLEAN);
    sandbox.cmake(&format!("{helper}{tests}"))
}
