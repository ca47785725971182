//! The `postgres` output: a row for each fact, exactly once.
//!
//! The rows and the highest offset among them are committed together. A fact that is past that
//! offset is new. Any other may be there already, after a crash, a rewind or a restore, and is
//! looked for in the table first.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use futures::SinkExt;
use itertools::Itertools;
use tokio::time::sleep;
use tokio_postgres::types::{ToSql, Type};

use super::columns::{self, Column};
use super::{Database, Login, LoginOptions, STATEMENT_TIME_MAX, ask, quoted};
use crate::runtime::{Link, Sink, Stored, Target, Trouble, Verdicts, say};

const OFFER_MAX: usize = 5000;
/// The database parses one piece while the next is written.
const PIECE_BYTES: usize = 64 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// TABLE or SCHEMA.TABLE
    #[arg(long)]
    table: String,
    #[command(flatten)]
    login: LoginOptions,
}

/// One of our columns that a table has, with its type there, as SQL has it.
type Found = (&'static Column, String);

pub struct Table {
    login: Login,
    /// Both as SQL has them.
    name: String,
    cursors: String,
}

impl Table {
    pub fn new(Options { table, login }: Options) -> Result<Self> {
        let parts = table.split('.').collect_vec();
        let is_name = |part: &&str| (1..64).contains(&part.len()) && !part.contains('\0');
        ensure!(
            parts.len() <= 2 && parts.iter().all(is_name),
            "--table is TABLE or SCHEMA.TABLE, each of 1 to 63 bytes"
        );
        let schema = &parts[..parts.len() - 1];
        Ok(Self {
            login: Login::new(login)?,
            name: parts.iter().map(|part| quoted(part)).join("."),
            cursors: schema
                .iter()
                .chain(&["bsfg_cursors"])
                .map(|part| quoted(part))
                .join("."),
        })
    }

    /// Those of ours that a table has; nothing if there is no such table.
    async fn columns_of(database: &Database, table: &str) -> Result<Option<Vec<Found>>, Trouble> {
        let sql = "SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute \
            WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped AND attgenerated = ''";
        let rows = ask(database.client.query_typed(sql, &[(&table, Type::TEXT)])).await?;
        let found = |column: &'static Column| {
            let row = rows
                .iter()
                .find(|row| row.get::<_, &str>(0) == column.name)?;
            Some((column, row.get(1)))
        };
        Ok((!rows.is_empty()).then(|| columns::ALL.iter().filter_map(found).collect()))
    }

    /// Makes what is absent. A user who may not make tables is then not asked to.
    async fn prepare(&self, database: &Database, is_check: bool) -> Result<Vec<Found>, Trouble> {
        let (Self { name, cursors, .. }, mut sql) = (self, String::new());
        let found = Self::columns_of(database, name).await?;
        if found.is_none() {
            let all = columns::ALL.iter().format_with(", ", |it, f| {
                f(&format_args!("{} {}", quoted(it.name), it.definition))
            });
            sql += &format!("CREATE TABLE {name} ({all}); CREATE INDEX ON {name} (time);");
            say(&format!(
                "there is no table {name}, so the connector makes it"
            ));
        }
        if Self::columns_of(database, cursors).await?.is_none() {
            sql += &format!(
                "CREATE TABLE {cursors} (zone text, stream text, consumer text, target text, \
                log_offset bigint NOT NULL, PRIMARY KEY (zone, stream, consumer, target));"
            );
        } else if found.is_none() && !is_check {
            // Its rows have gone with it, which then shows as a cursor that has gone back.
            let forget = format!("DELETE FROM {cursors} WHERE target = $1");
            ask(database.client.query_typed(&forget, &[(name, Type::TEXT)])).await?;
        }
        if !sql.is_empty() {
            let end = if is_check { "ROLLBACK" } else { "COMMIT" };
            ask(database
                .client
                .batch_execute(&format!("BEGIN; {sql} {end}")))
            .await?;
        }
        let made = |it: &'static Column| (it, it.definition.replace(" NOT NULL", ""));
        let columns = found.unwrap_or_else(|| columns::ALL.iter().map(made).collect());
        match ["message_id", "from_zone", "object"]
            .iter()
            .find(|&&name| columns.iter().all(|(it, _)| it.name != name))
        {
            Some(absent) => Err(anyhow!("the table {name} needs a column {absent}").into()),
            None => Ok(columns),
        }
    }
}

struct Loader<'a> {
    table: &'a Table,
    link: &'a Link<'a>,
    database: Database,
    columns: Vec<Found>,
}

impl Sink for Table {
    fn offer_max(&self) -> usize {
        OFFER_MAX
    }

    async fn connect<'a>(&'a self, link: &'a Link<'a>) -> Result<impl Target + 'a, Trouble> {
        let database = self.login.connect().await?;
        let loader = Loader {
            table: self,
            link,
            columns: self.prepare(&database, link.is_check()).await?,
            database,
        };
        if !link.is_check() {
            loader.notice_lost_rows().await?;
        }
        Ok(loader)
    }
}

impl Target for Loader<'_> {
    async fn deliver(
        &mut self,
        facts: &[Stored<'_>],
        verdicts: &mut Verdicts,
    ) -> Result<(), Trouble> {
        let client = &self.database.client;
        let before = self.begin().await?;
        let is_doubtful = |fact: &&Stored<'_>| fact.offset <= before || fact.redelivered;
        let there = self
            .find(&facts.iter().filter(is_doubtful).collect_vec())
            .await?;
        let new = facts.iter().filter(|fact| !there.contains(&fact.offset));
        let through = before.max(facts[facts.len() - 1].offset);
        let stored = async {
            self.copy(new).await?;
            self.raise_cursor(through).await?;
            client.batch_execute("COMMIT").await
        };
        // By SQLSTATE: bad data, a constraint, a limit, and a trigger's objection.
        let is_about_a_row = |error: &tokio_postgres::Error| {
            (error.code()).is_some_and(|it| ["22", "23", "54", "P0"].contains(&&it.code()[..2]))
        };
        match ask(async { Ok(stored.await) }).await? {
            Err(error) if is_about_a_row(&error) => {
                ask(client.batch_execute("ROLLBACK")).await?;
                return Err(Trouble::Refused(Trouble::from(error).to_string()));
            }
            stored => stored?,
        }
        verdicts.resize(facts.len(), Ok(()));
        self.link.set_mark(&self.table.name, &through).await
    }

    async fn idle(&mut self) -> Trouble {
        loop {
            sleep(PING_INTERVAL).await;
            if let Err(trouble) = ask(self.database.client.batch_execute("SELECT")).await {
                return trouble;
            }
        }
    }
}

impl Loader<'_> {
    /// Starts a transaction, and locks and gives the cursor.
    async fn begin(&self) -> Result<u64, Trouble> {
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '{STATEMENT_TIME_MAX}'; \
            SET LOCAL idle_in_transaction_session_timeout = '{STATEMENT_TIME_MAX}'; SET LOCAL TimeZone = 'UTC'; \
            SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
        );
        ask(self.database.client.batch_execute(&begin)).await?;
        ask(self.raise_cursor(0)).await
    }

    /// Gives the highest of this log's cursors for the table, since an output may have been renamed.
    async fn raise_cursor(&self, to: u64) -> Result<u64, tokio_postgres::Error> {
        let sql = format!(
            "INSERT INTO {0} AS old VALUES ($1, $2, $3, $4, $5) ON CONFLICT (zone, stream, consumer, target) \
            DO UPDATE SET log_offset = greatest(old.log_offset, $5) RETURNING greatest(log_offset, \
            (SELECT max(log_offset) FROM {0} WHERE (zone, stream, target) = ($1, $2, $4)))",
            self.table.cursors
        );
        let (identity, zone, to) = (self.link.identity, self.link.zone(), to as i64);
        let texts = [&zone, &identity.stream, &identity.name, &self.table.name];
        let mut values = texts
            .map(|text| (text as &(dyn ToSql + Sync), Type::TEXT))
            .to_vec();
        values.push((&to, Type::INT8));
        let rows = self.database.client.query_typed(&sql, &values).await?;
        Ok(rows.first().map_or(0, |row| row.get::<_, i64>(0) as u64))
    }

    /// A database that has gone back, as after a failover, no longer has rows that were confirmed.
    async fn notice_lost_rows(&self) -> Result<(), Trouble> {
        let (cursor, name) = (self.begin().await?, &self.table.name);
        ask(self.database.client.batch_execute("ROLLBACK")).await?;
        if let Some(reached) = self
            .link
            .marks::<u64>()
            .await?
            .remove(name)
            .filter(|&it| it > cursor)
        {
            let (identity, first) = (self.link.identity, cursor + 1);
            let what = format!(
                "the database has gone back, and lacks offsets {first} to {reached}; \
                `bsfg consumer rewind {} --stream {} --to {first}` stores them again, and none twice",
                identity.name, identity.stream
            );
            self.link.report_loss(what).await?;
            self.link.set_mark(name, &cursor).await?;
        }
        Ok(())
    }

    /// The offsets of those facts that the table has. An id that is used again is told apart by its time.
    async fn find(&self, facts: &[&Stored<'_>]) -> Result<HashSet<u64>, Trouble> {
        // No row has a zero, and the query would fail for one.
        let facts = facts
            .iter()
            .filter(|it| !it.envelope.message_id.contains('\0'))
            .collect_vec();
        if facts.is_empty() {
            return Ok(HashSet::new());
        }
        let column = |name| self.columns.iter().find(|(it, _)| it.name == name);
        let times = facts
            .iter()
            .map(|it| it.envelope.produced_at_unix_ms.and_then(columns::instant))
            .collect_vec();
        // A column's type may have changed what it was given.
        let is_uuid = column("message_id").is_some_and(|(_, kind)| kind == "uuid");
        let id = if is_uuid { "lower(f.id)" } else { "f.id" };
        let mut conditions = vec![format!(
            "r.message_id::text = {id} AND r.from_zone::text = f.origin"
        )];
        conditions.extend(column("to_zone").map(|_| "r.to_zone::text = f.destination".into()));
        if let Some((Column { name: time, .. }, kind)) = column("time").or(column("produced_at")) {
            conditions.push(format!("(f.time IS NULL OR r.{time} = f.time::{kind})"));
            // Bounds let an index, or a hypertable's chunks, narrow the search.
            let known: Option<Vec<_>> = times.iter().copied().collect();
            let span = known.and_then(|all| all.into_iter().minmax().into_option());
            conditions.extend((span.filter(|_| kind.starts_with("timestamp"))).map(
                |(first, last)| format!("r.{time} BETWEEN '{first}'::{kind} AND '{last}'::{kind}"),
            ));
        }
        let sql = format!(
            "SELECT f.place FROM unnest($1, $2, $3, $4) WITH ORDINALITY AS f(id, origin, destination, time, place) \
            WHERE EXISTS (SELECT FROM {} r WHERE {})",
            self.table.name,
            conditions.join(" AND ")
        );
        let list = |field: for<'f> fn(&'f Stored<'_>) -> &'f str| {
            facts
                .iter()
                .map(|it| Some(field(it).to_owned()))
                .collect_vec()
        };
        let lists = [
            list(|it| it.envelope.message_id),
            list(|it| it.envelope.from_zone),
            list(|it| it.envelope.to_zone),
            times
                .iter()
                .map(|time| time.map(|it| it.to_string()))
                .collect(),
        ];
        let values = lists
            .each_ref()
            .map(|list| (list as &(dyn ToSql + Sync), Type::TEXT_ARRAY));
        let rows = ask(self.database.client.query_typed(&sql, &values)).await?;
        Ok(rows
            .iter()
            .map(|row| facts[row.get::<_, i64>(0) as usize - 1].offset)
            .collect())
    }

    async fn copy<'f>(
        &self,
        facts: impl Iterator<Item = &'f Stored<'f>>,
    ) -> Result<(), tokio_postgres::Error> {
        let names = self
            .columns
            .iter()
            .map(|(it, _)| quoted(it.name))
            .join(", ");
        let sql = format!("COPY {} ({names}) FROM STDIN", self.table.name);
        let (mut sink, mut piece) = (
            pin!(self.database.client.copy_in(&sql).await?),
            String::new(),
        );
        for fact in facts {
            for (column, _) in &self.columns {
                (column.write)(fact, &mut piece);
                piece.push('\t');
            }
            piece.pop();
            piece.push('\n');
            if piece.len() >= PIECE_BYTES {
                sink.send(Bytes::from(std::mem::take(&mut piece))).await?;
            }
        }
        sink.send(Bytes::from(piece)).await?;
        sink.finish().await.map(drop)
    }
}
