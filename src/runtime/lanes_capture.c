/* Copies whatever a sanitizer prints to the `lanes` that started this process, and leaves
 * stderr alone. It runs inside the sanitizer's report code, so it makes raw system calls only.
 *
 * The tag in RLIMIT_LOCKS names the run and the attempt; `capture/mod.rs` has its layout. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* A project's own definition must win. clang's static runtime has weak ones that come first, so
 * there these are strong, and the linker is told to take the first strong one. */
#ifdef __clang__
#define HOOK __attribute__((visibility("default"), used))
#else
#define HOOK __attribute__((visibility("default"), used, weak))
#endif

#ifdef LANES_LEAKS
#include "lanes_leaks.h"
#endif

enum { TEXT, STARTED, THREADED, DIED };
enum { CHUNK = 16384 };

static int lanes_tag(uint64_t *tag) {
  uint64_t limit[2];
  if (syscall(SYS_prlimit64, 0, RLIMIT_LOCKS, 0, limit) != 0) return 0;
  *tag = limit[0];
  return *tag >> 62 == 1;
}

static char *lanes_append(char *to, const char *text) {
  while ((*to = *text++)) to++;
  return to;
}

static char *lanes_hex(char *to, uint64_t value, int digits) {
  while (digits--) *to++ = "0123456789abcdef"[value >> 4 * digits & 15];
  return to;
}

static char *lanes_folder(char *to, uint64_t tag) {
  return lanes_append(lanes_hex(lanes_append(to, "/tmp/lanes-"), tag >> 36, 7), "/");
}

/* A new socket each time: the program may close any descriptor, or fork. */
static void lanes_send(uint32_t kind, const char *text, size_t size) {
  int saved = errno;
  struct {
    uint64_t tag;
    uint32_t pid, kind;
  } head;
  int fd = lanes_tag(&head.tag) ? syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
  if (fd >= 0) {
    struct sockaddr_un to;
    to.sun_family = AF_UNIX;
    char *end = lanes_append(lanes_folder(to.sun_path, head.tag), "reports");
    head.pid = syscall(SYS_getpid);
    head.kind = kind;
    struct iovec parts[] = {{&head, sizeof head}, {(void *)text, size}};
    struct msghdr message = {
        .msg_name = &to, .msg_namelen = end + 1 - (char *)&to, .msg_iov = parts, .msg_iovlen = 2};
    while (syscall(SYS_sendmsg, fd, &message, MSG_NOSIGNAL) < 0 && errno == EINTR) {
    }
    syscall(SYS_close, fd);
  }
  errno = saved;
}

HOOK void __sanitizer_on_print(const char *text) {
  while (*text) {
    size_t size = 0;
    while (size < CHUNK && ((const volatile char *)text)[size]) size++;
    lanes_send(TEXT, text, size);
    text += size;
  }
}

/* The lane's options, for a process whose environment has lost them. */
static const char *lanes_options(char *text, const char *runtime) {
  uint64_t tag;
  if (!lanes_tag(&tag)) return "";
  char *end = lanes_folder(lanes_append(text, "include_if_exists="), tag);
  lanes_append(lanes_hex(end, tag >> 28, 2), runtime);
  return text;
}

#define DEFAULT_OPTIONS(runtime)                         \
  HOOK const char *__##runtime##_default_options(void) { \
    static char text[64];                                \
    return lanes_options(text, "." #runtime);            \
  }
DEFAULT_OPTIONS(asan)
DEFAULT_OPTIONS(lsan)
DEFAULT_OPTIONS(msan)
DEFAULT_OPTIONS(tsan)
DEFAULT_OPTIONS(ubsan)

HOOK void lanes_note_thread(void) { lanes_send(THREADED, 0, 0); }

static void lanes_note_death(void) { lanes_send(DIED, 0, 0); }

extern void __sanitizer_set_death_callback(void (*)(void)) __attribute__((weak));

__attribute__((constructor(101))) static void lanes_start(void) {
  uint64_t tag;
  if (!lanes_tag(&tag)) return;
  int saved = errno;
  if (__sanitizer_set_death_callback) __sanitizer_set_death_callback(lanes_note_death);
  /* Lets a debugger of the same user read the stacks of a test that has timed out. */
  syscall(SYS_prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
  lanes_send(STARTED, 0, 0);
  errno = saved;
}
