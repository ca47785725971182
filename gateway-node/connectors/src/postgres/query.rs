//! The `sql` input: a query that is polled from a mark.
//!
//! A transaction can take the mark 7 and commit after another has committed 8. So a poll notes the
//! highest mark, and then the transactions that are open. Only once those have ended is everything
//! up to that mark known to be there. Until then rows are read as they come, and that span is read
//! once more afterwards, when their ids make them duplicates.

use std::collections::HashSet;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bsfg_client::Batch;
use bsfg_client::proto::Refusal;
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use tokio::time::sleep;
use tokio_postgres::types::Type;

use super::{Database, Login, LoginOptions, STATEMENT_TIME_MAX, ask, quoted};
use crate::keys;
use crate::mapping::{self, Mapping, Names, Payload};
use crate::runtime::{Link, Source, Trouble};

const PAGE_ROWS: usize = 2000;
const PAGE_BYTES: usize = 1 << 20;
/// So many rows of one mark are remembered. Any more are sent again, as duplicates.
const TIES_MAX: usize = 10_000;
/// Most transactions end within these pauses, and then nothing is read twice.
const PAUSES_MS: [u64; 3] = [5, 45, 200];

/// Users' transactions in this database. One that has written nothing yet may have read the clock.
const OPEN: &str = "SELECT l.virtualxid FROM pg_locks l JOIN pg_stat_activity a USING (pid) \
    WHERE l.locktype = 'virtualxid' AND l.granted AND l.pid <> pg_backend_pid() \
    AND a.datname = current_database() AND a.usesysid IS NOT NULL \
    UNION ALL SELECT NULL FROM pg_prepared_xacts WHERE database = current_database()";

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    query: String,
    /// The column that rises: a sequence's value, or the database's own time
    #[arg(long)]
    mark: String,
    #[arg(long, default_value = "1s", value_parser = keys::duration)]
    interval: Duration,
    #[command(flatten)]
    login: LoginOptions,
    #[command(flatten)]
    mapping: mapping::Options,
}

pub struct Query {
    /// As an item of FROM, called `bsfg_row`.
    rows: String,
    /// Of the query and the URL.
    digest: u32,
    mark: String,
    interval: Duration,
    login: Login,
    mapping: Mapping,
}

/// The digest of a query, and the file of its table.
type Origin = (u32, Option<u32>);

/// How far rows have been read.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Place {
    mark: Option<String>,
    /// Hashes of the rows that have this very mark. More may come.
    ties: HashSet<u64>,
}

impl Query {
    pub fn new(options: Options) -> Result<Self> {
        ensure!(
            !options.mapping.fresh_id,
            "rows may be read twice, so it needs --id"
        );
        let words = options
            .query
            .split_whitespace()
            .chain([&*options.login.url]);
        Ok(Self {
            digest: bsfg_core::checksum::crc32(words.collect::<String>().as_bytes()),
            rows: format!(
                "(\n{}\n) AS bsfg_row",
                options.query.trim().trim_end_matches(';')
            ),
            mark: options.mark,
            interval: options.interval,
            login: Login::new(options.login)?,
            mapping: options.mapping.resolve(Names::Columns)?,
        })
    }
}

impl Source for Query {
    type Message = Box<RawValue>;

    fn push(&self, row: &Box<RawValue>, batch: &mut Batch) -> Result<(), Refusal> {
        let object = Payload(row.get().to_owned().into()).object()?;
        batch.push(&self.mapping.draft(&self.mapping.map("", &object)?, &object));
        Ok(())
    }

    async fn run(&self, link: &Link<'_>) -> Result<Infallible, Trouble> {
        let poller = Poller::connect(self, link).await?;
        let mut saved = poller.resume().await?;
        let (mut settled, mut read) = (saved.clone(), saved.clone());
        // A place that is settled once these transactions have ended.
        let mut pending: Option<(Place, HashSet<String>)> = None;
        loop {
            link.busy();
            if file_of(&poller.database, poller.table.0).await? != poller.table.1 {
                return Err(Trouble::Outage("the table was emptied or rewritten".into()));
            }
            let top = poller.top(&settled).await?;
            let open = poller.outlast_open().await?;
            let has_ended = |(_, then): &mut (Place, HashSet<String>)| {
                open.as_ref()
                    .is_none_or(|open| !open.has_prepared && open.now.is_disjoint(then))
            };
            let ended = pending.take_if(has_ended);
            if ended.is_some() {
                read = settled.clone();
            }
            // A first import is long, so its progress is saved on the way.
            let is_final = open.is_none();
            poller
                .read(&mut read, top.as_deref(), is_final.then_some(&mut saved))
                .await?;
            settled = ended.map_or(settled, |(place, _)| place);
            match open {
                None => settled = read.clone(),
                Some(open) if pending.is_none() && read != settled => {
                    pending = Some((read.clone(), open.first))
                }
                Some(_) => {}
            }
            poller.save(&settled, &mut saved).await?;
            link.running();
            sleep(self.interval).await;
        }
    }
}

/// The transactions that were open when a poll began, and those that are now.
struct Open {
    first: HashSet<String>,
    now: HashSet<String>,
    has_prepared: bool,
}

struct Poller<'a> {
    query: &'a Query,
    link: &'a Link<'a>,
    database: Database,
    /// The mark's column and its type, as SQL has them.
    column: String,
    cast: String,
    /// The table that the mark is from, and its file, which emptying or rewriting it replaces.
    table: (Option<u32>, Option<u32>),
}

/// A view and a partitioned table have none.
async fn file_of(database: &Database, table: Option<u32>) -> Result<Option<u32>, Trouble> {
    let sql = "SELECT pg_relation_filenode($1)";
    let rows = ask(database.client.query_typed(sql, &[(&table, Type::OID)])).await?;
    Ok(rows.first().and_then(|row| row.get(0)))
}

impl<'a> Poller<'a> {
    /// What a mark is a place in.
    fn source(&self) -> Origin {
        (self.query.digest, self.table.1)
    }

    async fn connect(query: &'a Query, link: &'a Link<'a>) -> Result<Self, Trouble> {
        let (database, rows) = (query.login.connect().await?, &query.rows);
        let client = &database.client;
        let settings = format!(
            "SET default_transaction_read_only = on; SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; \
            SET statement_timeout = '{STATEMENT_TIME_MAX}'"
        );
        ask(client.batch_execute(&settings)).await?;
        let statement = ask(client.prepare(&format!("SELECT * FROM {rows}"))).await?;
        let find = |name: &String| {
            let names: Vec<_> = statement.columns().iter().map(|it| it.name()).collect();
            let column = statement.columns().iter().find(|it| it.name() == name);
            column.with_context(|| format!("the query has no column {name:?}, only {names:?}"))
        };
        query
            .mapping
            .columns()
            .try_for_each(|name| find(name).map(drop))?;
        let (kind, column) = (find(&query.mark)?.type_(), quoted(&query.mark));
        let table = find(&query.mark)?.table_oid();
        let table = (table, file_of(&database, table).await?);
        let doubts = format!(
            "SELECT pg_is_in_recovery(), EXISTS (SELECT FROM {rows} WHERE {column} IS NULL)"
        );
        let doubts = ask(client.query_one(&doubts, &[])).await?;
        match (doubts.get(0), doubts.get(1)) {
            (true, _) => Err(anyhow!(
                "a replica cannot tell which rows are yet to commit; name the primary in --url"
            ))?,
            (_, true) => Err(anyhow!(
                "rows with no {column} would never be read; leave them out in --query"
            ))?,
            _ => Ok(Self {
                query,
                link,
                cast: format!("{}.{}", quoted(kind.schema()), quoted(kind.name())),
                column,
                table,
                database,
            }),
        }
    }

    /// The mark outlasts a change to the query, which may only have added a column.
    async fn resume(&self) -> Result<Place, Trouble> {
        let (link, mark, source) = (self.link, &self.query.mark, self.source());
        let (earlier, place): (Origin, Place) =
            link.marks().await?.remove(mark).unwrap_or_default();
        if let Some(reached) = place.mark.as_ref().filter(|_| earlier != source) {
            let what = format!(
                "the query or its database has changed, or its table was emptied or rewritten, and rows with {mark} below {reached} are not read; \
                if they are other rows, run `bsfg connector forget {} --force`",
                link.identity.name
            );
            link.report_loss(what).await?;
            link.set_mark(mark, &(source, &place)).await?;
        }
        Ok(place)
    }

    /// The highest mark that can be seen now.
    async fn top(&self, settled: &Place) -> Result<Option<String>, Trouble> {
        let (Self { column, cast, .. }, rows) = (self, &self.query.rows);
        let sql = format!(
            "SELECT top::text, top < $1::{cast} FROM (SELECT {column} AS top FROM {rows} \
            WHERE {column} IS NOT NULL ORDER BY 1 DESC LIMIT 1) AS highest"
        );
        let rows = ask(self
            .database
            .client
            .query_typed(&sql, &[(&settled.mark, Type::TEXT)]))
        .await?;
        match rows
            .first()
            .map(|row| (row.get::<_, String>(0), row.get(1)))
        {
            Some((top, Some(true))) => Err(Trouble::Outage(format!(
                "the highest {column} is {top}, and rows through {} have been read; if it has started over, \
                run `bsfg connector forget {} --force`",
                settled.mark.as_deref().unwrap_or_default(),
                self.link.identity.name
            ))),
            top => Ok(top.map(|(top, _)| top)),
        }
    }

    /// Waits a moment for the transactions that are open now. Nothing, if they have all ended.
    async fn outlast_open(&self) -> Result<Option<Open>, Trouble> {
        let list = async || {
            let rows = ask(self.database.client.query_typed(OPEN, &[])).await?;
            let ids: HashSet<String> = rows.iter().filter_map(|row| row.get(0)).collect();
            Ok::<_, Trouble>((
                rows.iter()
                    .any(|row| row.get::<_, Option<&str>>(0).is_none()),
                ids,
            ))
        };
        let (mut has_prepared, first) = list().await?;
        let (mut now, mut pauses) = (first.clone(), PAUSES_MS.into_iter());
        while has_prepared || !now.is_disjoint(&first) {
            let Some(ms) = pauses.next() else {
                return Ok(Some(Open {
                    first,
                    now,
                    has_prepared,
                }));
            };
            sleep(Duration::from_millis(ms)).await;
            (has_prepared, now) = list().await?;
        }
        Ok(None)
    }

    /// Stores the rows from `place` through `top`. With `saved`, it saves its place as it goes.
    async fn read(
        &self,
        place: &mut Place,
        top: Option<&str>,
        mut saved: Option<&mut Place>,
    ) -> Result<(), Trouble> {
        let (Self { column, cast, .. }, rows) = (self, &self.query.rows);
        let (mut comparison, mut count) = (">=", PAGE_ROWS);
        while top.is_some() && count >= PAGE_ROWS {
            let sql = format!(
                "SELECT bsfg_row.{column}::text AS bsfg_mark, row_to_json(bsfg_row)::text FROM {rows} \
                WHERE ($1 IS NULL OR {column} {comparison} $1::{cast}) AND {column} <= $2::{cast} \
                ORDER BY bsfg_row.{column} FETCH FIRST {PAGE_ROWS} ROWS WITH TIES"
            );
            let values = [(place.mark.as_deref(), Type::TEXT), (top, Type::TEXT)];
            self.link.busy();
            let mut found = pin!(ask(self.database.client.query_typed_raw(&sql, values)).await?);
            let (mut page, mut bytes) = (Vec::new(), 0);
            (comparison, count) = (">", 0);
            while let Some(row) = ask(found.try_next()).await? {
                let (mark, json): (&str, String) = (row.get(0), row.get(1));
                count += 1;
                if place.pass(mark, &json) {
                    bytes += json.len();
                    page.push(RawValue::from_string(json).context("the database gave no JSON")?);
                }
                if bytes >= PAGE_BYTES {
                    self.store(&mut page).await?;
                    bytes = 0;
                }
            }
            self.store(&mut page).await?;
            if let Some(saved) = &mut saved {
                self.save(place, saved).await?;
            }
        }
        Ok(())
    }

    async fn store(&self, rows: &mut Vec<Box<RawValue>>) -> Result<(), Trouble> {
        self.link.running();
        self.link
            .store(self.query, &std::mem::take(rows))
            .await
            .map(drop)
    }

    async fn save(&self, place: &Place, saved: &mut Place) -> Result<(), Trouble> {
        if place != saved {
            self.link
                .set_mark(&self.query.mark, &(self.source(), place))
                .await?;
            saved.clone_from(place);
        }
        Ok(())
    }
}

impl Place {
    /// Moves on to a row, and says whether it is new.
    fn pass(&mut self, mark: &str, json: &str) -> bool {
        if self.mark.as_deref() != Some(mark) {
            self.mark = Some(mark.into());
            self.ties.clear();
        }
        let hash = u64::from_le_bytes(*Sha256::digest(json).first_chunk().expect("32 bytes"));
        match self.ties.len() {
            ..TIES_MAX => self.ties.insert(hash),
            _ => !self.ties.contains(&hash),
        }
    }
}
