//! The system clock, a millisecond tick, and the watchdog.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cortex_m::peripheral::{SYST, syst::SystClkSource};
use cortex_m_rt::exception;
use stm32f4::stm32f405::{FLASH, IWDG, RCC};

const CORE_HZ: u32 = 168_000_000;
pub const APB1_HZ: u32 = CORE_HZ / 4;
pub const APB2_HZ: u32 = CORE_HZ / 2;

static TICKS: AtomicU32 = AtomicU32::new(0);

#[exception]
fn SysTick() {
    TICKS.fetch_add(1, Relaxed);
}

pub struct Clock {
    now_ms: u64,
}

impl Clock {
    /// Runs the core at 168 MHz and the generator at 48 MHz from the internal oscillator,
    /// so that the image does not depend on a board's crystal.
    pub fn start(rcc: &RCC, flash: &FLASH, mut tick: SYST) -> Self {
        // The data cache stays off: what is read back after programming must come from the cells.
        flash
            .acr()
            .write(|w| w.latency().ws5().prften().enabled().icen().enabled());
        // Reading the register back makes the wait states take effect before the clock rises.
        flash.acr().read();
        // SAFETY: 16 MHz / 8 * 168 = 336 MHz, with every step inside the datasheet's range.
        rcc.pllcfgr().modify(|_, w| unsafe {
            w.pllsrc()
                .hsi()
                .pllm()
                .bits(8)
                .plln()
                .bits(168)
                .pllp()
                .div2()
                .pllq()
                .bits(7)
        });
        rcc.cr().modify(|_, w| w.pllon().on());
        rcc.cfgr().modify(|_, w| w.ppre1().div4().ppre2().div2());
        // The PLL locks within 300 µs. The wait is bounded because QEMU never reports it.
        (0..10_000).find(|_| rcc.cr().read().pllrdy().is_ready());
        rcc.cfgr().modify(|_, w| w.sw().pll());

        tick.set_clock_source(SystClkSource::Core);
        tick.set_reload(CORE_HZ / 1_000 - 1);
        tick.clear_current();
        tick.enable_interrupt();
        tick.enable_counter();
        Self { now_ms: 0 }
    }

    /// Milliseconds since the start. Call it at least once in 49 days.
    pub fn now_ms(&mut self) -> u64 {
        self.now_ms += u64::from(TICKS.load(Relaxed).wrapping_sub(self.now_ms as u32));
        self.now_ms
    }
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
