/* LeakSanitizer takes any word on the stack for a reference, even one that a function which has
 * long returned left there. That hides the simplest leaks, always or by chance, so the dead
 * part of the stack is cleared before the check at exit. */
#include <dlfcn.h>
#include <stdlib.h>

__attribute__((noinline)) static void lanes_clear_stack(void) {
  volatile long words[1024];
  for (int i = 0; i < 1024; i++) words[i] = 0;
}

__attribute__((constructor(101))) static void lanes_clear_at_exit(void) {
  atexit(lanes_clear_stack);
}

/* The frames of `exit` itself lie where those of `main` were, so it must be done in between. */
#if defined __GLIBC__ && (defined __x86_64__ || defined __aarch64__)
typedef int (*lanes_main_type)(int, char **, char **);
static lanes_main_type lanes_real_main;

static int lanes_main(int argc, char **argv, char **environment) {
  int status = lanes_real_main(argc, argv, environment);
  lanes_clear_stack();
  return status;
}

HOOK int __libc_start_main(lanes_main_type main, int argc, char **argv, void *init, void *fini,
                           void *loader_fini, void *stack_end) {
  __typeof__(__libc_start_main) *start = dlsym(RTLD_NEXT, "__libc_start_main");
  lanes_real_main = main;
  return start(lanes_main, argc, argv, init, fini, loader_fini, stack_end);
}
#endif
