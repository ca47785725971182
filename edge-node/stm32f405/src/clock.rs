//! The system clock, from a crystal where there is one, and the time since the start.

use core::cell::Cell;

use cortex_m::peripheral::{SCB, SYST, syst::SystClkSource};
use cortex_m_rt::exception;
use stm32f4::stm32f405::{FLASH, RCC, TIM2, TIM11};

const CORE_HZ: u32 = 168_000_000;
pub const APB1_HZ: u32 = CORE_HZ / 4;
pub const APB2_HZ: u32 = CORE_HZ / 2;
/// The slowest whole number of counts to which the timer's prescaler can divide.
const COUNTS_PER_MS: u32 = 2;

const INTERNAL_MHZ: u32 = 16;
const CRYSTALS_MHZ: [u32; 5] = [8, 12, 16, 24, 25];
/// A crystal starts within a few milliseconds, and this many looks take over a tenth of a second.
const CRYSTAL_POLLS: u32 = 400_000;

/// It only wakes the processor. An interrupt cannot keep the time, since an erase holds it up.
#[exception]
fn SysTick() {}

/// The crystal has stopped. After the reset the internal oscillator takes over.
#[exception]
unsafe fn NonMaskableInt() {
    SCB::sys_reset()
}

/// Call it between enabling a peripheral's clock and using that peripheral, as the errata require.
pub fn settle() {
    cortex_m::asm::dsb();
}

pub struct Clock {
    timer: TIM2,
    counts: Cell<u64>,
    pub has_crystal: bool,
}

impl Clock {
    /// Runs the core at 168 MHz and the generator at 48 MHz.
    pub fn start(rcc: &RCC, flash: &FLASH, (timer, meter): (TIM2, TIM11), mut tick: SYST) -> Self {
        let crystal_mhz = find_crystal(rcc, &meter);
        rcc.cr().modify(|_, w| {
            let is_on = crystal_mhz.is_some();
            w.hseon().bit(is_on).csson().bit(is_on)
        });
        // The data cache stays off: what is read back after programming must come from the cells.
        flash
            .acr()
            .write(|w| w.latency().ws5().prften().enabled().icen().enabled());
        // Reading the register back makes the wait states take effect before the clock rises.
        flash.acr().read();
        // SAFETY: 1 MHz * 336 = 336 MHz, with every step inside the datasheet's range.
        rcc.pllcfgr().modify(|_, w| unsafe {
            w.pllsrc().bit(crystal_mhz.is_some());
            w.pllm().bits(crystal_mhz.unwrap_or(INTERNAL_MHZ) as u8);
            w.plln().bits(336).pllp().div2().pllq().bits(7)
        });
        rcc.cr().modify(|_, w| w.pllon().on());
        rcc.cfgr().modify(|_, w| w.ppre1().div4().ppre2().div2());
        while !rcc.cr().read().pllrdy().is_ready() {}
        rcc.cfgr().modify(|_, w| w.sw().pll());

        rcc.apb1enr().modify(|_, w| w.tim2en().enabled());
        settle();
        // A timer runs at twice the speed of its bus.
        let divisor = 2 * APB1_HZ / 1_000 / COUNTS_PER_MS;
        timer.psc().write(|w| w.psc().set((divisor - 1) as u16));
        timer.egr().write(|w| w.ug().set_bit());
        timer.cr1().write(|w| w.cen().set_bit());

        tick.set_clock_source(SystClkSource::Core);
        tick.set_reload(CORE_HZ / 1_000 - 1);
        tick.clear_current();
        tick.enable_interrupt();
        tick.enable_counter();
        Self {
            timer,
            counts: Cell::new(0),
            has_crystal: crystal_mhz.is_some(),
        }
    }

    /// Milliseconds since the start. Call it at least once in 24 days.
    pub fn now_ms(&self) -> u64 {
        let count = self.timer.cnt().read().bits();
        (self.counts).update(|before| before + u64::from(count.wrapping_sub(before as u32)));
        self.counts.get() / u64::from(COUNTS_PER_MS)
    }
}

/// Starts the crystal and times it against the internal oscillator, so that one image suits any
/// board. That is good to 4%, which is enough to choose among the usual crystals.
fn find_crystal(rcc: &RCC, meter: &TIM11) -> Option<u32> {
    const DIVISOR: u32 = 31;
    const EDGES_PER_CAPTURE: u32 = 8;
    const CAPTURES: u32 = 16;

    // SAFETY: any divisor from 2 to 31 will do for a signal that only the timer takes.
    (rcc.cfgr()).modify(|_, w| unsafe { w.rtcpre().bits(DIVISOR as u8) });
    rcc.cr().modify(|_, w| w.hseon().on());
    (0..CRYSTAL_POLLS).find(|_| rcc.cr().read().hserdy().is_ready())?;
    rcc.apb2enr().modify(|_, w| w.tim11en().enabled());
    settle();
    // SAFETY: 2 gives the channel the divided crystal, 1 makes it an input, and 3 takes every eighth edge.
    unsafe {
        meter.or().write(|w| w.rmp().bits(2));
        (meter.ccmr1_input()).write(|w| w.cc1s().bits(1).ic1psc().bits(3));
    }
    meter.ccer().write(|w| w.cc1e().set_bit());
    meter.cr1().write(|w| w.cen().set_bit());
    let capture = || {
        (0..10_000).find(|_| meter.sr().read().cc1if().bit())?;
        Some(meter.ccr1().read().bits() as u16)
    };
    let first = capture()?;
    let last = (0..CAPTURES).try_fold(first, |_, _| capture())?;
    meter.cr1().reset();

    let cycles = DIVISOR * EDGES_PER_CAPTURE * CAPTURES;
    let khz = (cycles * INTERNAL_MHZ * 1_000).checked_div(last.wrapping_sub(first).into())?;
    let error_percent = |mhz: &u32| khz.abs_diff(mhz * 1_000) / (mhz * 10);
    let nearest = CRYSTALS_MHZ
        .into_iter()
        .min_by_key(|mhz| khz.abs_diff(mhz * 1_000));
    nearest.filter(|mhz| error_percent(mhz) < 5)
}
