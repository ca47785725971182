//! Appending in order, whatever has to be sent again.

use bsfg_base::Code;
use bsfg_proto::Refusal;

use crate::{Appended, Batch, Error, Fact, Gateway};

type Results = Vec<Result<Appended, Refusal>>;

/// A batch, and what has become of each of its facts so far.
pub struct Sending {
    batch: Batch,
    /// Absent for a fact that is still to be stored.
    pub results: Vec<Option<Result<Appended, Refusal>>>,
    /// Why the first of those is not.
    trouble: Option<Error>,
}

impl Sending {
    pub fn new(batch: Batch) -> Self {
        Self {
            results: vec![None; batch.len()],
            batch,
            trouble: None,
        }
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    pub fn is_done(&self) -> bool {
        self.results.iter().all(Option::is_some)
    }

    /// Takes the reply to a call with all that was still to be stored. Says whether any of it was.
    pub fn note(&mut self, reply: Result<Results, Error>) -> bool {
        let (results, trouble) = match reply {
            Ok(results) => (results, None),
            // It was only kept from overtaking another.
            Err(error) => (
                Vec::new(),
                Some(error).filter(|it| !it.is(Code::OutOfOrder)),
            ),
        };
        self.trouble = trouble;
        let has_moved = results.iter().any(Result::is_ok);
        for (slot, result) in self
            .results
            .iter_mut()
            .filter(|it| it.is_none())
            .zip(results)
        {
            match result {
                Err(refusal) if refusal.is_temporary() => {
                    _ = self.trouble.get_or_insert(refusal.into())
                }
                result => *slot = Some(result),
            }
        }
        has_moved
    }
}

impl Gateway {
    /// Stores a fact, and returns once it is durable.
    pub async fn append(&self, fact: &Fact) -> Result<Appended, Error> {
        self.append_all([fact]).await?.remove(0)
    }

    /// Appends [`Fact::answer`]. `false` means that `by` has already said something else of this
    /// fact, as it may have before a crash, and that the earlier answer stands.
    pub async fn answer(
        &self,
        fact: &Fact,
        by: &str,
        predicate: &str,
        object: impl serde::Serialize,
    ) -> Result<bool, Error> {
        match self.append(&fact.answer(by, predicate, object)?).await {
            Err(error) if error.is(Code::ConflictingDuplicate) => Ok(false),
            appended => appended.map(|_| true),
        }
    }

    /// Stores facts in order, and gives a result for each. One that is refused for good costs no
    /// other. After an outer error some may be stored, and all are safe to send again.
    pub async fn append_all<'a>(
        &self,
        facts: impl IntoIterator<Item = &'a Fact>,
    ) -> Result<Vec<Result<Appended, Error>>, Error> {
        let (mut facts, mut all) = (facts.into_iter().peekable(), Vec::new());
        while facts.peek().is_some() {
            let (mut batch, mut checked) = (Batch::default(), Vec::new());
            while !batch.is_full()
                && let Some(fact) = facts.next()
            {
                checked.push(fact.with_draft(|draft| batch.push(draft)));
            }
            let mut results = self.store(batch).await?.into_iter();
            let mut next = || Ok(results.next().expect("one for each")?);
            all.extend(
                checked
                    .into_iter()
                    .map(|checked| checked.and_then(|()| next())),
            );
        }
        Ok(all)
    }

    /// Gives each fact's result once no refusal that may pass is among them.
    #[doc(hidden)]
    pub async fn store(&self, batch: Batch) -> Result<Results, Error> {
        let mut sending = Sending::new(batch);
        self.finish(&mut sending).await?;
        Ok(sending.results.into_iter().flatten().collect())
    }

    /// Sends what is left of a batch until none is. What has been stored is not sent again: it may
    /// be confirmed and trimmed by then, and would be stored twice.
    #[doc(hidden)]
    pub async fn finish(&self, sending: &mut Sending) -> Result<(), Error> {
        let mut retry = self.retry();
        while !sending.is_done() {
            if let Some(trouble) = sending.trouble.take() {
                retry.wait(trouble).await?;
            }
            let left = (0..sending.results.len()).filter(|&index| sending.results[index].is_none());
            let rest = &sending.batch.select(&left.collect::<Vec<_>>());
            let reply =
                self.attempt(|client| async move { client.append(&self.stream, rest, None).await });
            if sending.note(reply.await) {
                retry.hurry();
            }
        }
        retry.succeed(Ok(()))
    }
}
