//! The load, made before the clock starts, and the tally that shows it has arrived.

use std::io::Write;
use std::ops::{AddAssign, Range};

use anyhow::{Result, ensure};
use bytes::Bytes;

const ID_BYTES: usize = 36;
const OBJECT_BYTES: usize = 256;
const FACT_BYTES: usize = ID_BYTES + OBJECT_BYTES;
const BATCH_FACTS: usize = 1_000;

/// Ids and objects, end to end. Clones and parts share the memory.
#[derive(Clone)]
pub struct Facts(Bytes);

pub struct Fact(Bytes);

impl Facts {
    /// The same number always gives the same fact.
    pub fn numbered(numbers: Range<u64>) -> Self {
        let mut bytes = Vec::with_capacity((numbers.end - numbers.start) as usize * FACT_BYTES);
        numbers.for_each(|number| generate(number, &mut bytes));
        Self(bytes.into())
    }

    pub fn count(&self) -> u64 {
        (self.0.len() / FACT_BYTES) as u64
    }

    pub fn iter(&self) -> impl Iterator<Item = Fact> {
        self.parts(FACT_BYTES).map(Fact)
    }

    pub fn batches(&self) -> impl Iterator<Item = Facts> {
        self.parts(BATCH_FACTS * FACT_BYTES).map(Facts)
    }

    pub fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        self.iter().for_each(|fact| tally += fact.tally());
        tally
    }

    /// As [`Self::tally`], for a far end that gets no ids.
    pub fn object_tally(&self) -> Tally {
        let mut tally = Tally::default();
        for fact in self.iter() {
            tally += Tally::of("", fact.object().as_bytes());
        }
        tally
    }

    fn parts(&self, bytes: usize) -> impl Iterator<Item = Bytes> {
        let chunks = self.0.chunks(bytes);
        chunks.map(|chunk| self.0.slice_ref(chunk))
    }
}

impl Fact {
    pub fn numbered(number: u64) -> Self {
        Self(Facts::numbered(number..number + 1).0)
    }

    pub fn id(&self) -> &str {
        str::from_utf8(&self.0[..ID_BYTES]).expect("generated as ASCII")
    }

    pub fn object(&self) -> &str {
        str::from_utf8(&self.0[ID_BYTES..]).expect("generated as ASCII")
    }

    pub fn object_bytes(&self) -> Bytes {
        self.0.slice(ID_BYTES..)
    }

    /// One of 4,096.
    pub fn subject(&self) -> &str {
        &self.id()[..3]
    }

    pub fn tally(&self) -> Tally {
        Tally::of(self.id(), &self.0[ID_BYTES..])
    }
}

/// A random id in the shape of a UUID, then a reading, in canonical form so that it comes back unchanged.
fn generate(number: u64, out: &mut Vec<u8>) {
    let mut random = fastrand::Rng::with_seed(number);
    let (start, (whole, fraction)) = (out.len(), (random.u8(..), random.u16(100..1000)));
    let mut fill = |out: &mut Vec<u8>, end: usize| {
        while out.len() < end {
            let bits = random.u64(..);
            let digit = |at: usize| b"0123456789abcdef"[(bits >> (4 * at)) as usize & 15];
            out.extend(std::array::from_fn::<_, 16, _>(digit));
        }
        out.truncate(end);
    };
    fill(out, start + ID_BYTES);
    for dash in [8, 13, 18, 23] {
        out[start + dash] = b'-';
    }
    write!(
        out,
        r#"{{"alarm":false,"limits":[-40,260],"line":"filler-3","quality":"good","reading":{whole}.{fraction},"seq":{number},"unit":"degC","waveform":""#
    )
    .expect("writing to memory");
    fill(out, start + FACT_BYTES - 2);
    out.extend(br#""}"#);
}

/// A count and a sum of checksums, which is the same in any order of arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    sum: u64,
}

impl Tally {
    pub fn of(id: &str, object: &[u8]) -> Self {
        let mut checksum = crc32fast::Hasher::new();
        checksum.update(id.as_bytes());
        checksum.update(object);
        Self {
            count: 1,
            sum: checksum.finalize().into(),
        }
    }

    pub fn must_be(self, sent: Self) -> Result<()> {
        ensure!(self == sent, "sent {sent:?}, but found {self:?}");
        Ok(())
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.sum += other.sum;
    }
}
