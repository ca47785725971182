//! A BSFG edge node on the STM32F405. USART1 leads to the gateway, and USART2 to the instrument.
#![no_std]
#![no_main]

mod clock;
#[cfg(not(feature = "qemu"))]
mod flash;
mod layout;
mod mem;
#[cfg(feature = "qemu")]
mod qemu;
#[cfg(not(feature = "qemu"))]
mod rng;
mod uart;

use core::{cell::RefCell, fmt::Display, panic::PanicInfo};

use bsfg_edge::{Board, Memory, Node, Provisioning};
use clock::{Clock, Watchdog};
use cortex_m::peripheral::SCB;
use cortex_m_rt::entry;
#[cfg(feature = "qemu")]
use qemu::{Flash, Rng};
use uart::Uart;
#[cfg(not(feature = "qemu"))]
use {flash::Flash, rng::Rng};

const INSTRUMENT_BAUD: u32 = 115_200;
const INDEX_BYTES: usize = 5 * 1024;

#[entry]
fn main() -> ! {
    static mut MEMORY: Memory<[u8; INDEX_BYTES]> = Memory::new([0; _]);

    let (Some(core), Some(chip)) = (
        cortex_m::Peripherals::take(),
        stm32f4::stm32f405::Peripherals::take(),
    ) else {
        unreachable!("nothing else takes the peripherals")
    };
    let watchdog = Watchdog::start(chip.IWDG);
    let board = Chip(
        Clock::start(&chip.RCC, &chip.FLASH, core.SYST),
        Rng::new(chip.RNG, &chip.RCC),
    );
    let flash = RefCell::new(Flash::new(chip.FLASH));
    let mut instrument = Uart::usart2(chip.USART2, &chip.RCC, &chip.GPIOA, INSTRUMENT_BAUD);

    let provisioning = Provisioning::parse(layout::provisioning_block())
        .unwrap_or_else(|cause| give_up(&mut instrument, &cause));
    let mut gateway = Uart::usart1(chip.USART1, &chip.RCC, &chip.GPIOA, provisioning.baud);
    // Borrowed where it lands, since moving it out would take its size in stack again.
    let mounted = &mut Node::mount(provisioning, &flash, layout::LAYOUT, board, MEMORY);
    let node = match mounted {
        Ok(node) => node,
        Err(cause) => give_up(&mut instrument, cause),
    };
    loop {
        watchdog.feed();
        let Ok(is_link_busy) = node.poll_link(&mut gateway);
        let Ok(is_instrument_busy) = node.poll_instrument(&mut instrument);
        if !is_link_busy && !is_instrument_busy {
            // At the latest, the next tick wakes us.
            cortex_m::asm::wfi();
        }
    }
}

/// Tells the instrument why, until the watchdog makes the board try again.
fn give_up(instrument: &mut Uart, cause: &dyn Display) -> ! {
    match bsfg_edge::refuse_requests(instrument, cause) {}
}

struct Chip(Clock, Rng);

impl Board for Chip {
    fn now_ms(&mut self) -> u64 {
        self.0.now_ms()
    }

    fn random(&mut self) -> Option<[u8; 32]> {
        self.1.bytes()
    }
}

/// A reset is a power cut, which loses nothing.
#[panic_handler]
fn panic(_: &PanicInfo<'_>) -> ! {
    SCB::sys_reset()
}
