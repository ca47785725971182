//! One secure channel to a server, with one request at a time. The library frames, signs and encrypts.

use std::io::Cursor;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use opcua_core::comms::buffer::SendBuffer;
use opcua_core::comms::chunker::Chunker;
use opcua_core::comms::message_chunk::{MessageChunk, MessageIsFinalType};
use opcua_core::comms::secure_channel::{Role, SecureChannel};
use opcua_core::comms::security_header::SecurityHeader;
use opcua_core::comms::sequence_number::SequenceNumberHandle;
use opcua_core::comms::tcp_types::{AcknowledgeMessage, ErrorMessage, HelloMessage};
use opcua_core::sync::RwLock;
use opcua_core::{RequestMessage, ResponseMessage};
use opcua_crypto::{CertificateStore, SecurityPolicy};
use opcua_types::{
    DateTime, DecodingOptions, OpenSecureChannelRequest, SecurityTokenRequestType,
    SimpleBinaryDecodable, SimpleBinaryEncodable, StatusCode,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::security::Protection;
use super::services::{Service, header};
use super::{decoding, value};
use crate::dial::{self, Address, Stream};
use crate::runtime::{OrOutage, Trouble, within};

pub const WHO: &str = "the server";
/// For how long a server may send nothing while it owes a reply.
pub const PATIENCE: Duration = Duration::from_secs(15);
pub const MESSAGE_BYTES_MAX: usize = 16 << 20;
const CHUNK_BYTES_MAX: usize = 65_535;
/// The least that the protocol allows.
const CHUNK_BYTES_MIN: usize = 8192;
const HEADER_BYTES: usize = 8;
const TOKEN_LIFETIME_MS: u32 = 3_600_000;
const GARBLED: &str = "the server does not speak OPC UA";

/// A refusal leaves the channel as it was.
pub type Answer<T> = Result<T, StatusCode>;

pub struct Channel {
    stream: Box<dyn Stream>,
    secure: SecureChannel,
    outgoing: SendBuffer,
    incoming: BytesMut,
    sequence: SequenceNumberHandle,
    renew_at: Instant,
    /// The last status with which the server hung up, if it gave one.
    pub hang_up: Option<StatusCode>,
}

impl Channel {
    /// It is of no use until it has been [opened](Self::open).
    pub async fn dial(address: &Address, url: &str) -> Result<Self, Trouble> {
        // Nothing can be found under this path, so the library has only the keys that it is given.
        let no_files = CertificateStore::new(Path::new("/dev/null"));
        let mut channel = Self {
            stream: address.dial(None, WHO).await?,
            secure: SecureChannel::new(
                Arc::new(RwLock::new(no_files)),
                Role::Client,
                Arc::new(RwLock::new(decoding::context())),
            ),
            outgoing: SendBuffer::new(CHUNK_BYTES_MAX, MESSAGE_BYTES_MAX, 0, true),
            incoming: BytesMut::new(),
            sequence: SequenceNumberHandle::new(true),
            renew_at: Instant::now(),
            hang_up: None,
        };
        let hello = HelloMessage::new(url, CHUNK_BYTES_MAX, CHUNK_BYTES_MAX, MESSAGE_BYTES_MAX, 0);
        let written = channel.stream.write_all(&hello.encode_to_vec()).await;
        written.map_err(|error| dial::broken(WHO, &error))?;
        let frame = channel.frame(PATIENCE).await?.ok_or_else(silence)?;
        let limits: AcknowledgeMessage = decoded(&frame)?;
        channel.outgoing.revise(
            CHUNK_BYTES_MIN.max(limits.receive_buffer_size as usize),
            limits.max_message_size as usize,
            limits.max_chunk_count as usize,
        );
        Ok(channel)
    }

    pub async fn open(&mut self, protection: Option<&Protection>) -> Result<(), Trouble> {
        if let Some(it) = protection {
            self.secure.set_security_policy(it.policy);
            self.secure.set_security_mode(it.mode);
            self.secure.set_cert(Some(it.own.cert.clone()));
            self.secure.set_private_key(Some(it.own.key.clone()));
            self.secure.set_remote_cert(Some(it.server.clone()));
        }
        self.get_token(SecurityTokenRequestType::Issue).await
    }

    async fn get_token(&mut self, request_type: SecurityTokenRequestType) -> Result<(), Trouble> {
        let (policy, asked_at) = (self.secure.security_policy(), Instant::now());
        let client_nonce = policy.random_nonce();
        self.secure.set_local_nonce(client_nonce.as_ref());
        let request = OpenSecureChannelRequest {
            request_header: header(),
            client_protocol_version: 0,
            request_type,
            security_mode: self.secure.security_mode(),
            client_nonce,
            requested_lifetime: TOKEN_LIFETIME_MS,
        };
        let reply = self.exchange(request.into(), PATIENCE).await?;
        let mut reply = (reply.ok_or_else(silence)?)
            .and_then(OpenSecureChannelRequest::reply)
            .map_err(|status| self.hung_up(status, ""))?;
        let lifetime = Duration::from_millis(reply.security_token.revised_lifetime.into());
        self.renew_at = asked_at + lifetime / 2;
        // The library would compare the server's clock with ours.
        reply.security_token.created_at = DateTime::now();
        self.secure.set_security_token(reply.security_token);
        if policy != SecurityPolicy::None {
            (self
                .secure
                .validate_secure_channel_nonce_length(&reply.server_nonce))
            .and_then(|()| {
                self.secure
                    .set_remote_nonce_from_byte_string(&reply.server_nonce)
            })
            .or_outage(GARBLED)?;
            self.secure.derive_keys();
        }
        Ok(())
    }

    /// Gives nothing if the server is silent for `patience`. Its reply is then passed over.
    pub async fn ask<S: Service>(
        &mut self,
        request: S,
        patience: Duration,
    ) -> Result<Option<Answer<S::Reply>>, Trouble> {
        if Instant::now() >= self.renew_at {
            self.get_token(SecurityTokenRequestType::Renew).await?;
        }
        let reply = self.exchange(request.into(), patience).await?;
        Ok(reply.map(|answer| answer.and_then(S::reply)))
    }

    async fn exchange(
        &mut self,
        request: RequestMessage,
        patience: Duration,
    ) -> Result<Option<Answer<ResponseMessage>>, Trouble> {
        let id = self.outgoing.next_request_id();
        if let Err(error) = self.outgoing.write(id, request, &self.secure) {
            return Ok(Some(Err(error.status())));
        }
        while self.outgoing.should_encode_chunks() {
            (self.outgoing.encode_next_chunk(&self.secure)).or_outage("cannot sign a request")?;
            within(PATIENCE, WHO, async {
                while self.outgoing.can_read() {
                    let written = self.outgoing.read_into_async(&mut self.stream).await;
                    written.map_err(|error| dial::broken(WHO, &error))?;
                }
                Ok(())
            })
            .await?;
        }
        let (mut chunks, mut bytes) = (Vec::new(), 0);
        while let Some(frame) = self.frame(patience).await? {
            let chunk = self.verified(frame)?;
            let info = chunk.chunk_info(&self.secure).or_outage(GARBLED)?;
            (self
                .sequence
                .validate_and_increment(info.sequence_header.sequence_number))
            .or_outage(GARBLED)?;
            if info.sequence_header.request_id != id {
                continue;
            }
            bytes += chunk.data.len();
            chunks.push(chunk);
            match info.message_header.is_final {
                MessageIsFinalType::Intermediate if bytes <= MESSAGE_BYTES_MAX => {}
                MessageIsFinalType::Final => {
                    let reply = Chunker::validate_chunks(&self.secure, &chunks)
                        .and_then(|()| Chunker::decode(&chunks, &self.secure, None));
                    return Ok(Some(reply.map_err(|_| StatusCode::BadDecodingError)));
                }
                _ => return Ok(Some(Err(StatusCode::BadResponseTooLarge))),
            }
        }
        Ok(None)
    }

    /// The library believes whichever policy and certificate an opening chunk names for itself.
    fn verified(&self, frame: Bytes) -> Result<MessageChunk, Trouble> {
        let policy = self.secure.security_policy();
        if frame.starts_with(b"OPN") {
            let mut rest = frame.get(HEADER_BYTES + 4..).unwrap_or_default();
            let named = SecurityHeader::decode_from_stream(&mut rest, true, &Default::default());
            let is_agreed = matches!(named, Ok(SecurityHeader::Asymmetric(it))
                if it.security_policy_uri.as_ref() == policy.to_uri()
                    && (policy == SecurityPolicy::None
                        || it.sender_certificate == self.secure.remote_cert_as_byte_string()));
            if !is_agreed {
                let why = "the server has answered with another certificate or security policy than it offered";
                return Err(Trouble::Fault(why.into()));
            }
        } else if policy != SecurityPolicy::None && frame.len() < policy.symmetric_signature_size()
        {
            return Err(Trouble::Outage(GARBLED.into()));
        }
        (self.secure.verify_and_remove_security(frame))
            .or_outage("a message from the server cannot be verified")
    }

    /// The next frame, unless no byte comes for `patience`.
    async fn frame(&mut self, patience: Duration) -> Result<Option<Bytes>, Trouble> {
        loop {
            if let Some(&[.., a, b, c, d]) = self.incoming.first_chunk::<HEADER_BYTES>() {
                let length = u32::from_le_bytes([a, b, c, d]) as usize;
                if !(HEADER_BYTES..=CHUNK_BYTES_MAX).contains(&length) {
                    return Err(Trouble::Outage(GARBLED.into()));
                }
                if self.incoming.len() >= length {
                    let frame = self.incoming.split_to(length).freeze();
                    if frame.starts_with(b"ERR") {
                        let last_words: ErrorMessage = decoded(&frame)?;
                        return Err(self.hung_up(last_words.error, last_words.reason.as_ref()));
                    }
                    return Ok(Some(frame));
                }
            }
            self.incoming.reserve(CHUNK_BYTES_MAX);
            match timeout(patience, self.stream.read_buf(&mut self.incoming)).await {
                Ok(Ok(0)) => return Err(Trouble::Outage("the server has hung up".into())),
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return Err(dial::broken(WHO, &error)),
                Err(_) => return Ok(None),
            }
        }
    }

    fn hung_up(&mut self, status: StatusCode, reason: &str) -> Trouble {
        self.hang_up = Some(status);
        let text = format!("the server has hung up: {} {reason}", value::status(status));
        Trouble::Outage(text.trim_end().into())
    }
}

pub fn silence() -> Trouble {
    Trouble::Outage("the server has stopped answering".into())
}

fn decoded<T: SimpleBinaryDecodable>(frame: &[u8]) -> Result<T, Trouble> {
    T::decode(&mut Cursor::new(frame), &DecodingOptions::minimal()).or_outage(GARBLED)
}
