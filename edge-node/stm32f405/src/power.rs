//! Resets: the brown-out level, the watchdog, and why the chip last started.

use cortex_m::peripheral::SCB;
use stm32f4::stm32f405::{FLASH, IWDG, RCC};

/// The option bytes as they are stored, which the chip loads at a reset.
const OPTION_BYTES: *const u32 = 0x1fff_c000 as _;
/// The brown-out level in them. Both bits are clear for level 3, which resets at 2.75 V or above.
const BROWN_OUT_BITS: u32 = 0b1100;

/// Below 2.7 V a word of flash can read back right and not be retained, so that an append would be
/// acknowledged and then lost. Only a reset before the supply is that low rules this out.
///
/// On a board's first start this programs the option bytes, and resets.
pub fn require_brown_out_reset(flash: &FLASH) -> Result<(), &'static str> {
    if flash.optcr().read().bits() & BROWN_OUT_BITS == 0 {
        return Ok(());
    }
    flash.optkeyr().write(|w| w.set(0x0819_2a3b));
    flash.optkeyr().write(|w| w.set(0x4c5d_6e7f));
    // SAFETY: every other option, and read protection above all, is written back as it is.
    (flash.optcr()).modify(|r, w| unsafe { w.bits(r.bits() & !BROWN_OUT_BITS) });
    flash.optcr().modify(|_, w| w.optstrt().set_bit());
    cortex_m::asm::dsb();
    while flash.sr().read().bsy().is_busy() {}
    flash.optcr().modify(|_, w| w.optlock().set_bit());
    // SAFETY: the option bytes are always readable.
    if unsafe { OPTION_BYTES.read_volatile() } & BROWN_OUT_BITS == 0 {
        SCB::sys_reset();
    }
    Err("the brown-out reset cannot be set to level 3; set BOR_LEV in the option bytes")
}

/// Reads the cause, and clears it for the next time.
pub fn take_reset_cause(rcc: &RCC) -> &'static str {
    let flags = rcc.csr().read();
    rcc.csr().modify(|_, w| w.rmvf().set_bit());
    // Every reset also pulls the pin, and a power-on also counts as a brown-out.
    let causes = [
        (flags.wdgrstf().bit(), "watchdog"),
        (flags.sftrstf().bit(), "software"),
        (flags.porrstf().bit(), "power-on"),
        (flags.borrstf().bit(), "brown-out"),
        (flags.padrstf().bit(), "reset pin"),
    ];
    let cause = causes.into_iter().find(|(is_set, _)| *is_set);
    cause.map_or("unknown", |(_, cause)| cause)
}

/// Resets the board unless it is fed within about 32 s, and 22 s at the oscillator's fastest.
/// That covers several erases in a row.
pub struct Watchdog(IWDG);

impl Watchdog {
    pub fn start(iwdg: IWDG) -> Self {
        iwdg.kr().write(|w| w.key().start());
        iwdg.kr().write(|w| w.key().unlock());
        iwdg.pr().write(|w| w.pr().divide_by256());
        iwdg.rlr().write(|w| w.rl().set(0xfff));
        while iwdg.sr().read().bits() != 0 {}
        let watchdog = Self(iwdg);
        watchdog.feed();
        watchdog
    }

    pub fn feed(&self) {
        self.0.kr().write(|w| w.key().feed());
    }
}
