//! Two serial ports, 8N1, whose receive buffers are filled by interrupts.
//!
//! Where input was lost or garbled, a zero byte stands in its place. No JSON line or link
//! frame can contain one, so a line that lost a digit is refused rather than stored.

use core::{cell::RefCell, convert::Infallible};

use cortex_m::interrupt::{Mutex, free};
use cortex_m::peripheral::NVIC;
use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};
use heapless::Deque;
use stm32f4::stm32f405::{GPIOA, Interrupt, RCC, USART1, USART2, interrupt, usart1::RegisterBlock};

use crate::clock::{APB1_HZ, APB2_HZ};

/// A tenth of a second at 115,200 baud, and more than the longest frame that a gateway sends.
const RECEIVE_BYTES: usize = 1_536;

type Queue = Mutex<RefCell<Deque<u8, RECEIVE_BYTES>>>;

static QUEUE_1: Queue = Mutex::new(RefCell::new(Deque::new()));
static QUEUE_2: Queue = Mutex::new(RefCell::new(Deque::new()));

#[interrupt]
fn USART1() {
    Uart::first().receive();
}

#[interrupt]
fn USART2() {
    Uart::second().receive();
}

pub struct Uart {
    registers: &'static RegisterBlock,
    interrupt: Interrupt,
    queue: &'static Queue,
}

impl Uart {
    /// Sends on PA9 and receives on PA10.
    pub fn usart1(_: USART1, rcc: &RCC, pins: &GPIOA, baud: u32) -> Self {
        rcc.ahb1enr().modify(|_, w| w.gpioaen().enabled());
        rcc.apb2enr().modify(|_, w| w.usart1en().enabled());
        pins.afrh().modify(|_, w| w.afrh9().af7().afrh10().af7());
        pins.pupdr().modify(|_, w| w.pupdr10().pull_up());
        pins.moder()
            .modify(|_, w| w.moder9().alternate().moder10().alternate());
        Self::first().start(APB2_HZ, baud)
    }

    /// Sends on PA2 and receives on PA3.
    pub fn usart2(_: USART2, rcc: &RCC, pins: &GPIOA, baud: u32) -> Self {
        rcc.ahb1enr().modify(|_, w| w.gpioaen().enabled());
        rcc.apb1enr().modify(|_, w| w.usart2en().enabled());
        pins.afrl().modify(|_, w| w.afrl2().af7().afrl3().af7());
        pins.pupdr().modify(|_, w| w.pupdr3().pull_up());
        pins.moder()
            .modify(|_, w| w.moder2().alternate().moder3().alternate());
        Self::second().start(APB1_HZ, baud)
    }

    fn first() -> Self {
        // SAFETY: the registers always exist. The handler only receives, and the owner only sends.
        let registers = unsafe { &*USART1::ptr() };
        Self {
            registers,
            interrupt: Interrupt::USART1,
            queue: &QUEUE_1,
        }
    }

    fn second() -> Self {
        // SAFETY: as for the first.
        let registers = unsafe { &*USART2::ptr() };
        Self {
            registers,
            interrupt: Interrupt::USART2,
            queue: &QUEUE_2,
        }
    }

    fn start(self, clock_hz: u32, baud: u32) -> Self {
        let sixteenths = ((clock_hz + baud / 2) / baud) as u16;
        self.registers.brr().write(|w| {
            w.div_mantissa()
                .set(sixteenths >> 4)
                .div_fraction()
                .set(sixteenths as u8 & 15)
        });
        self.registers.cr1().write(|w| {
            w.ue()
                .enabled()
                .te()
                .enabled()
                .re()
                .enabled()
                .rxneie()
                .enabled()
        });
        self.listen();
        self
    }

    fn listen(&self) {
        // SAFETY: no critical section relies on this interrupt's mask.
        unsafe { NVIC::unmask(self.interrupt) }
    }

    fn receive(&self) {
        free(|section| {
            let mut queue = self.queue.borrow(section).borrow_mut();
            if queue.len() + 2 > RECEIVE_BYTES {
                // The byte waits in the port, which flags an overrun if another follows it.
                return NVIC::mask(self.interrupt);
            }
            let status = self.registers.sr().read();
            if status.rxne().bit() || status.ore().bit() {
                let byte = self.registers.dr().read().dr().bits() as u8;
                let is_garbled = status.fe().bit() || status.nf().bit();
                _ = queue.push_back(if is_garbled { 0 } else { byte });
                if status.ore().bit() {
                    _ = queue.push_back(0);
                }
            }
        });
    }
}

impl ErrorType for Uart {
    type Error = Infallible;
}

impl ReadReady for Uart {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(free(|section| {
            !self.queue.borrow(section).borrow().is_empty()
        }))
    }
}

impl Read for Uart {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        while !buffer.is_empty() && !self.read_ready()? {}
        let bytes = core::iter::from_fn(|| {
            free(|section| self.queue.borrow(section).borrow_mut().pop_front())
        });
        let mut len = 0;
        for (slot, byte) in buffer.iter_mut().zip(bytes) {
            *slot = byte;
            len += 1;
        }
        self.listen();
        Ok(len)
    }
}

impl WriteReady for Uart {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(self.registers.sr().read().txe().bit())
    }
}

impl Write for Uart {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let Some(&byte) = bytes.first() else {
            return Ok(0);
        };
        while !self.write_ready()? {}
        self.registers.dr().write(|w| w.dr().set(byte.into()));
        Ok(1)
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        while !self.registers.sr().read().tc().bit() {}
        Ok(())
    }
}
