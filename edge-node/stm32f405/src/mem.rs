//! The copy and fill routines that the compiler calls.
//!
//! The toolchain's own take 3 KiB to get round unaligned words, which this core reads and
//! writes directly. They are weak symbols, so these replace them.

core::arch::global_asm!(
    r#"
    .section .text.mem, "ax"
    .macro entries names:vararg
        .irp name, \names
            .global \name
            .thumb_func
            \name:
        .endr
    .endm

    // r0 is the destination, r1 the source and r2 the length.
    entries __aeabi_memmove, __aeabi_memmove4, __aeabi_memmove8
        cmp   r0, r1
        bls   2f
    0:  cbz   r2, 4f
        subs  r2, #1
        ldrb  r3, [r1, r2]
        strb  r3, [r0, r2]
        b     0b
    entries __aeabi_memcpy, __aeabi_memcpy4, __aeabi_memcpy8
        b     2f
    1:  ldr   r3, [r1], #4
        str   r3, [r0], #4
    2:  subs  r2, #4
        bhs   1b
        adds  r2, #4
    3:  cbz   r2, 4f
        ldrb  r3, [r1], #1
        strb  r3, [r0], #1
        subs  r2, #1
        b     3b
    4:  bx    lr

    // r0 is the destination, r1 the length and r2 the byte.
    entries __aeabi_memclr, __aeabi_memclr4, __aeabi_memclr8
        movs  r2, #0
    entries __aeabi_memset, __aeabi_memset4, __aeabi_memset8
    5:  cbz   r1, 6f
        strb  r2, [r0], #1
        subs  r1, #1
        b     5b
    6:  bx    lr
    "#
);
