//! Two serial ports. Each receives by circular DMA, which runs on while the flash stalls the core.

use core::{convert::Infallible, ops::Range, sync::atomic::AtomicU8};

use bsfg_edge::{Instrument, Parity};
use cortex_m::peripheral::NVIC;
use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};
use stm32f4::stm32f405::{DMA1, DMA2, GPIOA, Interrupt, RCC, USART1, USART2, dma2, usart1};

use crate::clock::{APB1_HZ, APB2_HZ, Clock, settle};
use crate::receiver::{Receiver, Source};

/// A gateway sends one page and then waits, so this outlasts any stall.
static FROM_GATEWAY: [AtomicU8; 4 * 1024] = [const { AtomicU8::new(0) }; _];
/// 2.8 s of a full line at 115,200 baud, where the longest erase takes 2 s.
static FROM_INSTRUMENT: [AtomicU8; 32 * 1024] = [const { AtomicU8::new(0) }; _];

/// Both ports reach their DMA stream by this channel.
const DMA_CHANNEL: u8 = 4;
/// A port that brings a byte this soon after it is started may have been started in mid-line.
const QUIET_MS: u64 = 50;

pub struct Uart {
    hardware: Hardware,
    receiver: Receiver<'static>,
    input: [u8; 64],
    unused: Range<usize>,
}

struct Hardware {
    usart: &'static usart1::RegisterBlock,
    stream: &'static dma2::ST,
    cells: &'static [AtomicU8],
    /// It is never unmasked. Its pending bit remembers an error whose own flag DMA has cleared.
    error: Interrupt,
}

impl Uart {
    /// Sends on PA9 and receives on PA10, 8N1.
    pub fn gateway(_: (USART1, DMA2), rcc: &RCC, pins: &GPIOA, baud: u32) -> Self {
        (rcc.ahb1enr()).modify(|_, w| w.gpioaen().enabled().dma2en().enabled());
        rcc.apb2enr().modify(|_, w| w.usart1en().enabled());
        settle();
        pins.afrh().modify(|_, w| w.afrh9().af7().afrh10().af7());
        pins.pupdr().modify(|_, w| w.pupdr10().pull_up());
        (pins.moder()).modify(|_, w| w.moder9().alternate().moder10().alternate());
        // SAFETY: the registers always exist, and the caller has given them up.
        let (usart, dma) = unsafe { (&*USART1::ptr(), &*DMA2::ptr()) };
        let hardware = Hardware {
            usart,
            stream: dma.st(2),
            cells: &FROM_GATEWAY,
            error: Interrupt::USART1,
        };
        Self::start(hardware, (APB2_HZ, baud), (8, Parity::None))
    }

    /// Sends on PA2 and receives on PA3.
    pub fn instrument(_: (USART2, DMA1), rcc: &RCC, pins: &GPIOA, line: &Instrument<'_>) -> Self {
        (rcc.ahb1enr()).modify(|_, w| w.gpioaen().enabled().dma1en().enabled());
        rcc.apb1enr().modify(|_, w| w.usart2en().enabled());
        settle();
        pins.afrl().modify(|_, w| w.afrl2().af7().afrl3().af7());
        pins.pupdr().modify(|_, w| w.pupdr3().pull_up());
        (pins.moder()).modify(|_, w| w.moder2().alternate().moder3().alternate());
        // SAFETY: as for the gateway's.
        let (usart, dma) = unsafe { (&*USART2::ptr(), &*DMA1::ptr()) };
        let hardware = Hardware {
            usart,
            stream: dma.st(5),
            cells: &FROM_INSTRUMENT,
            error: Interrupt::USART2,
        };
        Self::start(
            hardware,
            (APB1_HZ, line.baud),
            (line.data_bits, line.parity),
        )
    }

    fn start(hardware: Hardware, (bus_hz, baud): (u32, u32), (bits, parity): (u8, Parity)) -> Self {
        let (receiver, usart) = (Receiver::new(hardware.cells, bits), hardware.usart);
        let (stream, cells) = (hardware.stream, hardware.cells);
        // SAFETY: DMA writes only within the cells, which are static and may change at any time.
        unsafe {
            stream.par().write(|w| w.bits(usart.dr().as_ptr() as u32));
            stream.m0ar().write(|w| w.bits(cells.as_ptr() as u32));
        }
        stream.ndtr().write(|w| w.ndt().set(cells.len() as u16));
        (stream.cr()).write(|w| w.chsel().set(DMA_CHANNEL).minc().set_bit().circ().set_bit());
        stream.cr().modify(|_, w| w.en().set_bit());

        let sixteenths = ((bus_hz + baud / 2) / baud) as u16;
        usart.brr().write(|w| {
            w.div_mantissa().set(sixteenths >> 4);
            w.div_fraction().set(sixteenths as u8 & 15)
        });
        usart.cr3().write(|w| w.dmar().set_bit().eie().set_bit());
        usart.cr1().write(|w| {
            // The chip counts the parity bit as part of the word.
            let has_parity = parity != Parity::None;
            w.m().bit(has_parity && bits == 8).pce().bit(has_parity);
            w.ps().bit(parity == Parity::Odd).peie().set_bit();
            w.ue().enabled().te().enabled().re().enabled()
        });
        Self {
            hardware,
            receiver,
            input: [0; _],
            unused: 0..0,
        }
    }

    /// Spoils the first line, unless the port is quiet before it. The end of a reading can look
    /// like a whole one.
    pub fn distrust_first_line(&mut self, clock: &Clock) {
        let quiet_until_ms = clock.now_ms() + QUIET_MS;
        while clock.now_ms() < quiet_until_ms {
            cortex_m::asm::wfi();
        }
        self.receiver.has_missed |= self.hardware.position() > 0;
    }

    /// What has come and is not yet [consumed](Self::consume). It never waits.
    pub fn input(&mut self) -> &[u8] {
        if self.unused.is_empty() {
            self.unused = 0..self.receiver.read(&mut self.hardware, &mut self.input);
        }
        &self.input[self.unused.clone()]
    }

    pub fn consume(&mut self, len: usize) {
        self.unused.start += len;
    }

    /// Sends what the port takes without waiting, and says how much.
    pub fn send(&mut self, bytes: &[u8]) -> usize {
        let (usart, mut sent) = (self.hardware.usart, 0);
        while let Some(&byte) = bytes.get(sent)
            && usart.sr().read().txe().bit()
        {
            usart.dr().write(|w| w.dr().set(byte.into()));
            sent += 1;
        }
        sent
    }
}

impl Source for Hardware {
    fn position(&self) -> usize {
        let left = usize::from(self.stream.ndtr().read().ndt().bits());
        // No cell may be read before the count that vouches for it.
        cortex_m::asm::dmb();
        (self.cells.len() - left) % self.cells.len()
    }

    fn take_error(&mut self) -> bool {
        let has_error = NVIC::is_pending(self.error);
        if has_error {
            // This clears the flags. Should it take a byte from DMA, that line is suspect anyway.
            self.usart.sr().read();
            self.usart.dr().read();
            cortex_m::asm::dsb();
            NVIC::unpend(self.error);
        }
        has_error
    }
}

impl ErrorType for Uart {
    type Error = Infallible;
}

impl ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!self.input().is_empty())
    }
}

impl Read for Uart {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        while !buffer.is_empty() && self.input().is_empty() {
            cortex_m::asm::wfi();
        }
        let len = self.input().read(buffer)?;
        self.consume(len);
        Ok(len)
    }
}

impl WriteReady for Uart {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.hardware.usart.sr().read().txe().bit())
    }
}

impl Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        while !self.write_ready()? {}
        Ok(self.send(bytes))
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        while !self.hardware.usart.sr().read().tc().bit() {}
        Ok(())
    }
}
