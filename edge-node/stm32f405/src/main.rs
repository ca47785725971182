//! A BSFG edge node on the STM32F405. USART1 leads to the gateway, and USART2 to the instrument.
#![no_std]
#![no_main]

mod clock;
mod flash;
mod layout;
mod mem;
mod power;
mod receiver;
mod rng;
#[cfg(feature = "spi-nor")]
mod spi_nor;
mod uart;

use core::{convert::Infallible, fmt::Display, panic::PanicInfo};

use bsfg_edge::{Board, Device, Memory, Provisioning};
use cortex_m::peripheral::SCB;
use cortex_m_rt::entry;
use embedded_io::{ErrorType, Write};
use embedded_storage::nor_flash::NorFlash;

use {clock::Clock, flash::Flash, power::Watchdog, rng::Rng, uart::Uart};

const IS_SPI_NOR: bool = cfg!(feature = "spi-nor");
const INDEX_BYTES: usize = 5 * 1024;

#[cfg(feature = "spi-nor")]
type Medium = spi_nor::SpiNor<'static>;
#[cfg(not(feature = "spi-nor"))]
type Medium = Flash;

#[entry]
fn main() -> ! {
    static mut MEMORY: Memory<[u8; INDEX_BYTES], Medium> = Memory::new([0; _]);
    static mut CLOCK: Option<Clock> = None;

    let (Some(core), Some(chip)) = (
        cortex_m::Peripherals::take(),
        stm32f4::stm32f405::Peripherals::take(),
    ) else {
        unreachable!("nothing else takes the peripherals")
    };
    let (rcc, pins) = (&chip.RCC, &chip.GPIOA);
    let watchdog = Watchdog::start(chip.IWDG);
    let is_safe = power::require_brown_out_reset(&chip.FLASH);
    let timers = (chip.TIM2, chip.TIM11);
    let clock = &*CLOCK.insert(Clock::start(rcc, &chip.FLASH, timers, core.SYST));
    let board = Chip {
        clock,
        rng: Rng::new(chip.RNG, rcc),
        reset_cause: power::take_reset_cause(rcc),
    };

    // The ports start first, so that what comes during the mount is kept.
    let provisioning = Provisioning::parse(layout::provisioning_block());
    let settings = provisioning.map(|it| it.instrument).unwrap_or_default();
    let instrument = &mut Uart::instrument((chip.USART2, chip.DMA1), rcc, pins, &settings);
    let provisioning = provisioning.unwrap_or_else(|cause| give_up(instrument, &cause));
    let gateway = &mut Uart::gateway((chip.USART1, chip.DMA2), rcc, pins, provisioning.baud);
    // An instrument that does not speak JSON could take a refusal for commands.
    let witness = if settings.lines.is_some() {
        instrument.distrust_first_line(clock);
        &mut *gateway
    } else {
        &mut *instrument
    };

    let mut internal = Flash::new(chip.FLASH);
    (is_safe.and_then(|()| layout::claim(&mut internal, IS_SPI_NOR)))
        .unwrap_or_else(|cause| give_up(witness, &cause));
    #[cfg(not(feature = "spi-nor"))]
    let (medium, layout) = (internal, layout::INTERNAL);
    #[cfg(feature = "spi-nor")]
    let (medium, layout) = (
        spi_nor::SpiNor::start(chip.SPI1, rcc, chip.GPIOA, clock)
            .unwrap_or_else(|cause| give_up(witness, &cause)),
        bsfg_edge::Layout::spi_nor(spi_nor::BYTES),
    );
    // Borrowed where it lands, since moving it out would take its size in stack again.
    match &mut Device::mount(provisioning, medium, layout, board, MEMORY) {
        Ok(device) => run(device, [gateway, instrument], clock, &watchdog),
        Err(cause) => give_up(witness, cause),
    }
}

fn run(
    device: &mut Device<'_, impl NorFlash, Chip>,
    [gateway, instrument]: [&mut Uart; 2],
    clock: &Clock,
    watchdog: &Watchdog,
) -> ! {
    let mut input = [0; 64];
    loop {
        watchdog.feed();
        let received = device.receive(gateway.input());
        gateway.consume(received);
        let is_due = device.deadline_ms() <= clock.now_ms();
        if is_due {
            let sent = gateway.send(device.output());
            device.consume(sent);
        }
        let Ok(len) = embedded_io::Read::read(&mut instrument.input(), &mut input);
        let Ok(heard) = device.serve_instrument(&input[..len], &mut Fed(instrument, watchdog));
        instrument.consume(heard);
        // An erase starts with the ports' rings empty, so that they outlast it.
        if received + heard == 0 && !device.maintain() && !is_due {
            // At the latest, the next tick wakes us.
            cortex_m::asm::wfi();
        }
    }
}

/// Says why on a port, until the watchdog makes the board try again.
fn give_up(port: &mut Uart, cause: &dyn Display) -> ! {
    match bsfg_edge::refuse_requests(port, cause) {}
}

/// A port that feeds the watchdog, which a long reply on a slow line would outlast.
struct Fed<'a>(&'a mut Uart, &'a Watchdog);

impl ErrorType for Fed<'_> {
    type Error = Infallible;
}

impl Write for Fed<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        self.1.feed();
        self.0.write(bytes)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        self.0.flush()
    }
}

struct Chip {
    clock: &'static Clock,
    rng: Rng,
    reset_cause: &'static str,
}

impl Board for Chip {
    fn now_ms(&mut self) -> u64 {
        self.clock.now_ms()
    }

    fn random(&mut self) -> Option<[u8; 32]> {
        self.rng.bytes()
    }

    fn version(&self) -> &str {
        if self.clock.has_crystal {
            concat!(env!("CARGO_PKG_VERSION"), " on stm32f405")
        } else {
            concat!(env!("CARGO_PKG_VERSION"), " on stm32f405, no crystal")
        }
    }

    fn reset_cause(&self) -> &str {
        self.reset_cause
    }

    fn rated_cycles(&self) -> Option<u32> {
        Some(if IS_SPI_NOR { 100_000 } else { 10_000 })
    }
}

/// A reset is a power cut, which loses nothing.
#[panic_handler]
fn panic(_: &PanicInfo<'_>) -> ! {
    SCB::sys_reset()
}
