/* Sets a kernel's own variables apart from those of the code that runs it. */
SECTIONS {
  .sim_variables : {
    HIDDEN(sim_variables_first = .);
    */kernels.o(.data .data.rel .data.rel.local .data._Z* .bss .bss.*)
    HIDDEN(sim_variables_end = .);
  }
} INSERT AFTER .data;

SECTIONS {
  .sim_shared (NOLOAD) : ALIGN(1024) {
    HIDDEN(sim_shared_first = .);
    *(.noinit .noinit.*)
    . = ALIGN(1024);
    HIDDEN(sim_dynamic_shared = .);
    . += 227K; /* the most that any GPU gives a block */
    HIDDEN(sim_shared_end = .);
  }
} INSERT AFTER .bss;

HIDDEN(sim_constants_first = ADDR(.rodata));
