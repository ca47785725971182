//! `Noise_NNpsk0_25519_ChaChaPoly_SHA256`, from the `clatter` crate.
//!
//! The handshake's functions are never inlined, so that their kilobytes of stack are
//! not added to a caller's on a microcontroller.

use clatter::bytearray::SensitiveByteArray;
use clatter::cipherstate::CipherState;
use clatter::crypto::{cipher::ChaChaPoly, dh::X25519, hash::Sha256};
use clatter::handshakepattern::noise_nn_psk0;
use clatter::rand_core::{self, CryptoRng, RngCore};
use clatter::traits::Dh;
use clatter::{Handshaker, KeyPair, NqHandshakeCore};

use super::{Fault, Key, Random, Role, VERSIONS};

pub const TAG_BYTES: usize = 16;
/// The bits of a frame's number that travel with it.
pub const SEQUENCE_MASK: u8 = 0x7f;

/// The lowest and the highest version that an end speaks.
type Versions = [u8; 4];

/// Either message of the handshake: an ephemeral public key, the sender's versions, and a tag.
pub type Handshake = [u8; 32 + size_of::<Versions>() + TAG_BYTES];

type State = NqHandshakeCore<X25519, ChaChaPoly, Sha256, NoRng>;
type Ephemeral = KeyPair<[u8; 32], SensitiveByteArray<[u8; 32]>>;

/// What an end brings to a handshake.
pub struct Credentials {
    pub role: Role,
    pub key: Key,
    pub version_max: u16,
}

impl Credentials {
    fn write(&self, state: &mut State) -> Result<Handshake, Fault> {
        let ([a, b], [c, d]) = (
            VERSIONS.start().to_le_bytes(),
            self.version_max.to_le_bytes(),
        );
        let mut message = [0; _];
        let written = state.write_message(&[a, b, c, d], &mut message);
        written.map(|_| message).map_err(|_| Fault::WrongKey)
    }

    /// Gives the highest version that both ends speak.
    fn read(&self, state: &mut State, message: &Handshake) -> Result<u16, Fault> {
        let mut versions = Versions::default();
        state
            .read_message(message, &mut versions)
            .map_err(|_| Fault::WrongKey)?;
        let [a, b, c, d] = versions;
        let lowest = u16::from_le_bytes([a, b]).max(*VERSIONS.start());
        let highest = u16::from_le_bytes([c, d]).min(self.version_max);
        (lowest <= highest)
            .then_some(highest)
            .ok_or(Fault::NoCommonVersion)
    }
}

/// The first message of a handshake, and what is needed to read its answer.
pub struct Request {
    pub message: Handshake,
    ephemeral: Ephemeral,
}

impl Request {
    #[inline(never)]
    pub fn new(ours: &Credentials, random: Random<'_>) -> Result<Self, Fault> {
        let ephemeral = ephemeral(random)?;
        let message = ours.write(&mut start(ours, true, Some(ephemeral.clone())))?;
        Ok(Self { message, ephemeral })
    }

    /// Starts afresh each time: a bad answer spoils the state that reads it, and a few hashes
    /// cost less than the memory to keep a copy.
    #[inline(never)]
    pub fn finish(&self, ours: &Credentials, answer: &Handshake) -> Option<Session> {
        let mut state = start(ours, true, Some(self.ephemeral.clone()));
        ours.write(&mut state).ok()?;
        let version = ours.read(&mut state, answer).ok()?;
        let ciphers = state.get_state().split().ok()?;
        Some(Session {
            version,
            sending: ciphers.initiator_to_responder,
            receiving: ciphers.responder_to_initiator,
        })
    }
}

/// Checks a request's key and versions, which is far quicker than answering it.
#[inline(never)]
pub fn check(ours: &Credentials, request: &Handshake) -> Result<(), Fault> {
    ours.read(&mut start(ours, false, None), request).map(drop)
}

#[inline(never)]
pub fn answer(
    ours: &Credentials,
    request: &Handshake,
    random: Random<'_>,
) -> Result<(Handshake, Session), Fault> {
    let mut state = start(ours, false, Some(ephemeral(random)?));
    let version = ours.read(&mut state, request)?;
    let answer = ours.write(&mut state)?;
    let ciphers = state.get_state().split().map_err(|_| Fault::WrongKey)?;
    let session = Session {
        version,
        sending: ciphers.responder_to_initiator,
        receiving: ciphers.initiator_to_responder,
    };
    Ok((answer, session))
}

#[inline(never)]
fn start(ours: &Credentials, is_initiator: bool, ephemeral: Option<Ephemeral>) -> State {
    // Naming the initiator stops an end from shaking hands with its own reflection.
    let prologue: &[u8] = match (ours.role == Role::Device) == is_initiator {
        true => b"bsfg link 1 device",
        false => b"bsfg link 1 gateway",
    };
    let Ok(mut state) = State::new(
        noise_nn_psk0(),
        prologue,
        is_initiator,
        None,
        ephemeral,
        None,
        None,
    ) else {
        unreachable!("NNpsk0 needs no static keys")
    };
    state.push_psk(&ours.key);
    state
}

#[inline(never)]
fn ephemeral(random: Random<'_>) -> Result<Ephemeral, Fault> {
    let secret = SensitiveByteArray::new(random().ok_or(Fault::NoRandomness)?);
    // RFC 7748's own definition of the public key. The library's shortcut to the same value
    // would link a second form of the curve.
    let mut base_point = [0; 32];
    base_point[0] = 9;
    let public = *X25519::dh(&secret, &base_point).map_err(|_| Fault::NoRandomness)?;
    Ok(KeyPair { public, secret })
}

/// The keys and frame numbers of one session.
pub struct Session {
    pub version: u16,
    sending: CipherState<ChaChaPoly>,
    receiving: CipherState<ChaChaPoly>,
}

/// A frame that is genuine and not seen before.
pub enum Opened {
    /// The one expected, with the length of its message.
    Next(usize),
    AfterLoss,
}

impl Session {
    pub fn has_sent(&self) -> bool {
        self.sending.get_nonce() > 0
    }

    /// Encrypts `buffer[..len]` in place and appends its tag. Returns its sequence number.
    pub fn seal(&mut self, buffer: &mut [u8], len: usize) -> u8 {
        let sequence = self.sending.get_nonce() as u8 & SEQUENCE_MASK;
        let sealed = self.sending.encrypt_with_ad_in_place(&[], buffer, len);
        assert!(sealed.is_ok(), "no session lasts 2^64 frames");
        sequence
    }

    /// Decrypts in place. A frame that is not genuine is left as it was.
    pub fn open(&mut self, sequence: u8, sealed: &mut [u8]) -> Option<Opened> {
        if sealed.len() < TAG_BYTES {
            return None;
        }
        let expected = self.receiving.get_nonce();
        let skipped = sequence.wrapping_sub(expected as u8) & SEQUENCE_MASK;
        self.receiving.set_nonce(expected + u64::from(skipped));
        match self
            .receiving
            .decrypt_with_ad_in_place(&[], sealed, sealed.len())
        {
            Ok(len) if skipped == 0 => Some(Opened::Next(len)),
            Ok(_) => Some(Opened::AfterLoss),
            Err(_) => {
                self.receiving.set_nonce(expected);
                None
            }
        }
    }
}

/// `clatter` wants a generator that it can construct itself, which a board's is not.
/// It is given each ephemeral key instead, and so never asks.
#[derive(Clone, Default)]
struct NoRng;

impl CryptoRng for NoRng {}

impl RngCore for NoRng {
    fn next_u32(&mut self) -> u32 {
        rand_core::impls::next_u32_via_fill(self)
    }

    fn next_u64(&mut self) -> u64 {
        rand_core::impls::next_u64_via_fill(self)
    }

    fn fill_bytes(&mut self, _: &mut [u8]) {
        unreachable!("every ephemeral key is supplied")
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), rand_core::Error> {
        self.fill_bytes(bytes);
        Ok(())
    }
}
