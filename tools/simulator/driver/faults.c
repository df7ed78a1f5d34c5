#include "faults.h"

#include <signal.h>
#include <ucontext.h>

#include "blocks.h"
#include "findings.h"

static struct sigaction previous;

static bool is_at_device_address(const siginfo_t *info, const ucontext_t *context) {
#ifdef __x86_64__
  /* The processor does not report an address that is not canonical, but a register holds it. */
  for (int i = 0; info->si_code == SI_KERNEL && i < REG_RIP; i++) {
    if (sim_is_tagged((uintptr_t)context->uc_mcontext.gregs[i])) return true;
  }
#else
  (void)context;
#endif
  return sim_is_tagged((uintptr_t)info->si_addr);
}

static void on_fault(int number, siginfo_t *info, void *context) {
  if (is_at_device_address(info, context)) {
    sim_write_finding("simulator: address: the host followed a device address\n");
  }
  if (previous.sa_flags & SA_SIGINFO) {
    previous.sa_sigaction(number, info, context);
  } else {
    sigaction(number, &previous, NULL);
    raise(number);
  }
}

void sim_watch_faults(void) {
  struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  sigaction(SIGSEGV, &action, &previous);
}
