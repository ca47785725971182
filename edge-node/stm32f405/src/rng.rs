//! The hardware random number generator.

use stm32f4::stm32f405::{RCC, RNG};

pub struct Rng(RNG);

impl Rng {
    pub fn new(registers: RNG, rcc: &RCC) -> Self {
        rcc.ahb2enr().modify(|_, w| w.rngen().enabled());
        crate::clock::settle();
        Self(registers)
    }

    /// `None` if the generator reports a fault, repeats itself or does not answer.
    /// It is started afresh each time, which is also how it recovers from a seed error.
    pub fn bytes(&mut self) -> Option<[u8; 32]> {
        self.0.cr().reset();
        self.0.sr().write(|w| w.seis().clear().ceis().clear());
        self.0.cr().write(|w| w.rngen().set_bit());
        // The first word after a start serves only to compare with the second.
        let mut previous = self.word()?;
        let mut bytes = [0; 32];
        for chunk in bytes.as_chunks_mut().0 {
            previous = self.word().filter(|&word| word != previous)?;
            *chunk = previous.to_le_bytes();
        }
        Some(bytes)
    }

    fn word(&self) -> Option<u32> {
        let status = (0..10_000)
            .map(|_| self.0.sr().read())
            .find(|status| status.drdy().bit())?;
        let is_sound = !status.seis().bit() && !status.ceis().bit();
        is_sound.then(|| self.0.dr().read().bits())
    }
}
