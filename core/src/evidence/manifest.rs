//! The bytes of a manifest, and of the fact that carries it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{FACTS_MAX, Keys, Point, Span};
use crate::{
    fact::{
        Draft, Fact,
        wire::{self, Reader, Writer},
    },
    table::encode,
    zone::{Host, page::take, siding::Flow},
};

pub type Hash = [u8; 32];
pub type Salt = [u8; 16];
/// With a UUID it fits one block of SHA-256.
pub type Seed = [u8; 16];

/// Opens all that is signed, so that no signature of ours can pass for one of TLS, or the reverse.
const MAGIC: &[u8] = b"BSFG manifest 1\n";
/// The first byte of a fact's evidence, where that is a manifest.
const KIND: u8 = 0;
/// Of manifests and closings.
pub const SUBJECT: &str = "bsfg:evidence";

/// Holds one of RSA with 8,192 bits.
pub const SIGNATURE_BYTES_MAX: usize = 1024;
const STATEMENT_BYTES_MAX: usize = 768 + FACTS_MAX * size_of::<Hash>();
pub const PROOF_BYTES_MAX: usize = STATEMENT_BYTES_MAX + SIGNATURE_BYTES_MAX + 40;
/// Holds as many ids as there may be leaves, where each is a UUID.
const INDEX_BYTES_MAX: usize = 10 << 10;
/// With the fact that carries it.
pub const MANIFEST_BYTES_MAX: usize = PROOF_BYTES_MAX + INDEX_BYTES_MAX + 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header<'a> {
    pub key: Hash,
    pub signer: &'a str,
    pub stream: &'a str,
    pub flow: Flow<'a>,
    /// It never falls within an epoch.
    pub signed_at_unix_ms: u64,
    /// The fact before the first that is listed.
    pub after: Point,
    /// Where the flow had got to when this epoch began.
    pub previous: Point,
    /// Facts that were listed, and that a crash kept from being written.
    pub void: Span,
    /// How many facts the flow had in earlier epochs.
    pub earlier: u64,
    /// How many flows were sent a first manifest along with this one.
    pub announced: u32,
    pub index_digest: Hash,
}

/// What is signed.
#[derive(Clone, Copy, Debug)]
pub struct Statement<'a> {
    pub bytes: &'a [u8],
    pub header: Header<'a>,
    pub leaves: &'a [Hash],
}

impl<'a> Statement<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = take(bytes.strip_prefix(MAGIC)?).ok()?;
        let (leaves, rest) = rest.as_chunks();
        let is_whole = rest.is_empty() && leaves.len() <= FACTS_MAX;
        (is_whole && bytes.len() <= STATEMENT_BYTES_MAX).then_some(Self {
            bytes,
            header,
            leaves,
        })
    }

    /// The fact's place in the list, if it is of this flow and is listed.
    pub fn position(&self, salt: &Salt, fact: &Fact<'_>) -> Option<usize> {
        let wanted = leaf(salt, [fact.as_bytes(), &[]]);
        let position = self.leaves.iter().position(|leaf| *leaf == wanted);
        position.filter(|_| self.header.flow == (fact.from_zone(), fact.to_zone()))
    }
}

/// The part of a manifest that stays with its facts.
#[derive(Clone, Copy, Debug)]
pub struct Proof<'a> {
    pub bytes: &'a [u8],
    pub statement: Statement<'a>,
    pub signature: &'a [u8],
    /// The salts come from it. No export has it, so none lets a neighbouring fact be guessed.
    pub seed: &'a Seed,
}

impl<'a> Proof<'a> {
    /// Reads one from the front of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let statement = Statement::parse(reader.bytes()?)?;
        let signature = (reader.bytes()).filter(|it| it.len() <= SIGNATURE_BYTES_MAX)?;
        let (seed, rest) = reader.0.split_first_chunk()?;
        Some(Self {
            bytes: &bytes[..bytes.len() - rest.len()],
            statement,
            signature,
            seed,
        })
    }

    pub fn salt(&self, fact: &Fact<'_>) -> Salt {
        salt(self.seed, fact.message_id())
    }

    pub fn position(&self, fact: &Fact<'_>) -> Option<usize> {
        self.statement.position(&self.salt(fact), fact)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Manifest<'a> {
    pub bytes: &'a [u8],
    pub proof: Proof<'a>,
    index: &'a [u8],
}

impl<'a> Manifest<'a> {
    /// The manifest that a fact carries, unchecked.
    pub fn of(fact: &Fact<'a>) -> Option<Self> {
        Self::parse(fact.evidence()?.strip_prefix(&[KIND])?)
    }

    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let proof = Proof::parse(bytes)?;
        let index = &bytes[proof.bytes.len()..];
        (index.len() <= INDEX_BYTES_MAX).then_some(Self {
            bytes,
            proof,
            index,
        })
    }

    pub fn header(&self) -> &Header<'a> {
        &self.proof.statement.header
    }

    /// The facts that it lists.
    pub fn span(&self) -> Span {
        Span::from(self.header().after, self.proof.statement.leaves.len())
    }

    /// Whether the trusted origin of `flow` made it, for that flow in that stream.
    pub fn is_true(&self, keys: &dyn Keys, stream: &str, flow: Flow<'_>) -> bool {
        let (header, proof) = (self.header(), &self.proof);
        (header.stream, header.flow) == (stream, flow)
            && header.index_digest == index_digest(proof.seed, self.index)
            && (keys.origin_of(flow.0))
                .is_some_and(|origin| keys.verify(origin, &proof.statement, proof.signature))
    }

    /// Each listed fact's number, id and envelope, which is the part that a retry may differ in.
    pub fn entries(&self) -> impl Iterator<Item = (Point, &'a str, &'a [u8])> + use<'a> {
        let (mut reader, mut envelope) = (Reader(self.index), &[][..]);
        self.span().points().map_while(move |point| {
            let id = str::from_utf8(reader.bytes()?).ok()?;
            envelope = Some(reader.bytes()?)
                .filter(|own| !own.is_empty())
                .unwrap_or(envelope);
            Some((point, id, envelope))
        })
    }
}

/// What stands for a fact under one seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf {
    pub seed: Seed,
    salt: Salt,
    pub(super) digest: Hash,
}

impl Leaf {
    pub fn new(seed: &Seed, fact: &Fact<'_>) -> Self {
        let salt = salt(seed, fact.message_id());
        Self {
            seed: *seed,
            salt,
            digest: leaf(&salt, [fact.as_bytes(), &[]]),
        }
    }

    /// As [`new`](Self::new), unless the host has done that already.
    pub(super) fn of(host: &impl Host, seed: &Seed, fact: &Fact<'_>) -> Self {
        let ahead = host.leaf_ahead(fact).filter(|leaf| leaf.seed == *seed);
        debug_assert!(ahead.is_none_or(|leaf| leaf == Self::new(seed, fact)));
        ahead.unwrap_or_else(|| Self::new(seed, fact))
    }
}

pub(super) fn salt(seed: &Seed, message_id: &str) -> Salt {
    crate::position::field(&hash([seed, message_id.as_bytes(), &[]]), 0)
}

/// What stands for a fact, given in two parts, in a statement.
pub fn leaf(salt: &Salt, [front, back]: [&[u8]; 2]) -> Hash {
    hash([salt, front, back])
}

fn index_digest(seed: &Seed, index: &[u8]) -> Hash {
    // No id is valid UTF-8 with this byte, so no salt is a part of this digest.
    hash([seed, &[0xFF], index])
}

fn hash(parts: [&[u8]; 3]) -> Hash {
    let mut hasher = Sha256::new();
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize().into()
}

/// The facts of a manifest that is being made.
pub(super) struct Listing<'f> {
    seed: Seed,
    leaves: heapless::Vec<Hash, FACTS_MAX>,
    /// Of each salt, which tell two facts with one id.
    marks: heapless::Vec<u32, FACTS_MAX>,
    index: heapless::Vec<u8, INDEX_BYTES_MAX>,
    envelope: &'f [u8],
}

impl<'f> Listing<'f> {
    pub fn new(seed: Seed) -> Self {
        Self {
            seed,
            leaves: heapless::Vec::new(),
            marks: heapless::Vec::new(),
            index: heapless::Vec::new(),
            envelope: &[],
        }
    }

    pub fn len(&self) -> usize {
        self.leaves.len()
    }

    /// Lists a fact, unless there is no room, or it may have the id of one that is listed.
    pub fn push(&mut self, host: &impl Host, fact: &Fact<'f>) -> bool {
        let (id, leaf) = (fact.message_id(), Leaf::of(host, &self.seed, fact));
        let mark = u32::from_le_bytes(crate::position::field(&leaf.salt, 0));
        let (envelope, _) = fact.envelope_and_content();
        let written = if envelope == self.envelope {
            &[]
        } else {
            envelope
        };
        let has_room = self.index.len() + id.len() + written.len() + 4 <= INDEX_BYTES_MAX;
        if !has_room || self.marks.contains(&mark) || self.marks.push(mark).is_err() {
            return false;
        }
        for part in [id.as_bytes(), written] {
            let _ = self.index.extend_from_slice(&encode(&part.len()));
            let _ = self.index.extend_from_slice(part);
        }
        self.envelope = envelope;
        self.leaves.push(leaf.digest).is_ok()
    }

    /// Signs it, and writes the fact that carries it to `out`.
    pub fn sign<'o>(
        &self,
        keys: &dyn Keys,
        header: &Header<'_>,
        out: &'o mut [u8; MANIFEST_BYTES_MAX],
    ) -> Option<Fact<'o>> {
        let header = Header {
            index_digest: index_digest(&self.seed, &self.index),
            ..*header
        };
        let (mut statement, mut signature) = ([0; STATEMENT_BYTES_MAX], [0; _]);
        let mut writer = Writer {
            out: &mut statement,
            len: 0,
        };
        writer.raw(MAGIC).ok()?;
        writer.len += (postcard::to_slice(&header, &mut writer.out[MAGIC.len()..]).ok()?).len();
        writer.raw(self.leaves.as_flattened()).ok()?;
        let statement = &writer.out[..writer.len];
        let signature_bytes = keys.sign(statement, &mut signature)?;

        let body = [
            &[KIND][..],
            &encode(&statement.len()),
            statement,
            &encode(&signature_bytes),
            &signature[..signature_bytes],
            &self.seed,
            &self.index,
        ];
        let id = id_of(&header.index_digest);
        carrier(
            Draft::new(&id, SUBJECT, "manifest", "{}"),
            header.flow,
            &body,
            out,
        )
    }
}

pub(super) fn id_of(digest: &Hash) -> heapless::String<40> {
    let mut digits = [0; 24];
    hex::encode_to_slice(&digest[..12], &mut digits).expect("twice the length");
    let digits = str::from_utf8(&digits).unwrap_or_default();
    heapless::format!("bsfg-{digits}").unwrap_or_default()
}

/// Encodes `draft` for `flow`, with evidence made of `parts`.
pub(super) fn carrier<'a, 'o>(
    mut draft: Draft<'a>,
    (from, to): Flow<'a>,
    parts: &[&[u8]],
    out: &'o mut [u8],
) -> Option<Fact<'o>> {
    (draft.from_zone, draft.to_zone) = (Some(from), Some(to));
    let len = draft.encode(out, &mut []).ok()?.as_bytes().len();
    let mut writer = Writer { out, len };
    writer.varint(wire::TAG_EVIDENCE).ok()?;
    (writer.varint(parts.iter().map(|part| part.len() as u64).sum())).ok()?;
    parts.iter().try_for_each(|part| writer.raw(part)).ok()?;
    Fact::decode_stored(&writer.out[..writer.len]).ok()
}
