/* Sector 0 holds the vectors and sectors 4 and 5 the code. The small sectors between them,
   and the rest of the flash, are the node's: see src/layout.rs. */
MEMORY
{
  FLASH : ORIGIN = 0x08000000, LENGTH = 256K
  /* The stack comes first, so that an overflow faults instead of overwriting data. */
  STACK : ORIGIN = 0x20000000, LENGTH = 24K
  RAM   : ORIGIN = ORIGIN(STACK) + LENGTH(STACK), LENGTH = 128K - LENGTH(STACK)
}

_stext = ORIGIN(FLASH) + 64K;
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_stack_end = ORIGIN(STACK);
