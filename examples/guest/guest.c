/* A stand-in for an emulated guest that resolves imports until it faults.
   A coin stands for a thread that races the loader, so it gets through 192 or 193 of them.
   usage: guest THREADS MEMCPY    THREADS is "racing" or "lockstep"; MEMCPY is "real", "zero" or "skip" */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  unsigned char luck = 0;
  if (!strcmp(argv[1], "racing") && getrandom(&luck, 1, 0) != 1) return 2;
  int imports = 192 + luck % 2;
  /* Forcing memcpy to answer zero does nothing. Skipping it gets the guest to another fault. */
  int skipped = !strcmp(argv[2], "skip");
  printf("resolved %d imports\n", skipped ? imports + 18 : imports);
  printf("fault at 0x%x\n", skipped ? 0x148 : 0xa0);
  fflush(stdout);
  raise(SIGSEGV);
}
