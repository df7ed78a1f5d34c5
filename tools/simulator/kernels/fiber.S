/* See fiber.h. A paused fiber is its stack pointer, with the callee-saved registers above it. */
#define FUNCTION(name) .globl name; .hidden name; .type name, %function; .p2align 4; name:

  .text
#if defined(__x86_64__)

.macro pause_caller
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
.endm

FUNCTION(sim_fiber_start)
  pause_caller
  mov %rsi, %rsp
  xor %ebp, %ebp
  push %rbp /* no return address, so a backtrace ends here */
  jmp *%rdx

FUNCTION(sim_fiber_resume)
  pause_caller
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret

#elif defined(__aarch64__)

.macro each_pair move
  \move x19, x20, [sp, 0]
  \move x21, x22, [sp, 16]
  \move x23, x24, [sp, 32]
  \move x25, x26, [sp, 48]
  \move x27, x28, [sp, 64]
  \move x29, x30, [sp, 80]
  \move d8, d9, [sp, 96]
  \move d10, d11, [sp, 112]
  \move d12, d13, [sp, 128]
  \move d14, d15, [sp, 144]
.endm

.macro pause_caller
  sub sp, sp, 160
  each_pair stp
  mov x9, sp
  str x9, [x0]
.endm

FUNCTION(sim_fiber_start)
  pause_caller
  mov sp, x1
  mov x29, xzr
  mov x30, xzr
  br x2

FUNCTION(sim_fiber_resume)
  pause_caller
  mov sp, x1
  each_pair ldp
  add sp, sp, 160
  ret

#else
#error "The GPU simulator runs on x86-64 and AArch64."
#endif

  .section .note.GNU-stack, "", %progbits
