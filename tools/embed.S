/* Makes the bytes of FILE a read-only array named SYMBOL. */
  .section .rodata
  .global SYMBOL
  .hidden SYMBOL
  .balign 16
SYMBOL:
  .incbin FILE
  .section .note.GNU-stack, "", %progbits
