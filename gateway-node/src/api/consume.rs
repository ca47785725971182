//! `FetchFacts`, `ConfirmReceipt` and `LeaseConsumer`: from their requests to the zone's terms.

use std::time::Duration;

use bsfg_base::{Code, Refusal};
use bsfg_core::Offset;
use bsfg_core::position::{Gap, GapReason, Position};
use bsfg_core::zone::consumer::{Receipt, Start};
use bsfg_core::zone::filter::Filter;
use bsfg_core::zone::lease::{Claim, LEASE_MS};
use bsfg_proto::{
    ConfirmReceiptRequest, ConfirmReceiptResponse, ConsumerSettings, FetchFactsRequest,
    LeaseConsumerRequest, LeaseConsumerResponse, PAGE_FACTS_MAX,
};
use bsfg_zone::{Fetch, LogRef, Origin, Reader, Session, Wanted, Zone};

use super::{Caller, names, page, rights};

const PAGE_FACTS_DEFAULT: u32 = 100;
const WAIT_MAX: Duration = Duration::from_secs(60);

fn forbidden(why: String) -> Refusal {
    Refusal::new(Code::Forbidden, why)
}

/// The log that a request names, if the caller may read it as `consumer`.
fn log(
    zone: &Zone,
    caller: &Caller,
    [stream, outbox, consumer]: [&str; 3],
) -> Result<LogRef, Refusal> {
    let (log, consumer) = (names::log(stream, outbox)?, names::consumer(consumer)?);
    rights::consume(zone, caller, &log, consumer).map_err(forbidden)?;
    Ok(log)
}

/// As [`log`], for a call that may add the consumer.
fn reader(zone: &Zone, caller: &Caller, names @ [.., name]: [&str; 3]) -> Result<Reader, Refusal> {
    let log = log(zone, caller, names)?;
    // A consumer holds its log back, and a full outbox stops all that goes to that peer.
    if log.outbox.is_some() && zone.owner_of(&log, name).is_none() {
        rights::add_outbox_consumer(&zone.layout().config, caller).map_err(forbidden)?;
    }
    Ok(caller.reader(log, name))
}

fn holder(number: u64) -> Option<u64> {
    (number != 0).then_some(number)
}

fn position(text: &str) -> Result<Position, Refusal> {
    (text.parse::<Position>()).map_err(|why| Refusal::new(Code::InvalidOffset, why.to_string()))
}

pub fn fetch(zone: &Zone, caller: &Caller, request: FetchFactsRequest) -> Result<Fetch, Refusal> {
    let name = request.consumer_name;
    let log = log(zone, caller, [&request.stream, &request.outbox, &name])?;
    if !name.is_empty() && !request.filter.is_empty() {
        let why = "a consumer has a filter of its own; set it with `bsfg consumer add`";
        return Err(Refusal::new(Code::InvalidFilter, why));
    }
    let limit = match request.limit {
        0 => PAGE_FACTS_DEFAULT,
        limit @ ..=PAGE_FACTS_MAX => limit,
        _ => {
            let why = format!("limit: a page is at most {PAGE_FACTS_MAX} facts");
            return Err(Refusal::new(Code::TooLarge, why));
        }
    };
    Ok(Fetch {
        log,
        consumer: (!name.is_empty()).then_some(name),
        holder: holder(request.holder),
        origin: match (
            &*request.after_position,
            request.after,
            request.since_unix_ms,
        ) {
            ("", None, None) => Origin::Cursor,
            ("", None, Some(unix_ms)) => Origin::SinceUnixMs(unix_ms),
            ("", Some(offset), _) => Origin::After(Offset(offset)),
            (text, ..) => Origin::AfterPosition(position(text)?),
        },
        filter: request.filter.to_terms()?,
        limit: limit as usize,
        wait: Duration::from_millis(request.wait_ms.into()).min(WAIT_MAX),
        encoding: page::PROTOBUF,
    })
}

pub async fn confirm(
    zone: &Zone,
    caller: &Caller,
    request: ConfirmReceiptRequest,
) -> Result<ConfirmReceiptResponse, Refusal> {
    let reader = reader(
        zone,
        caller,
        [&request.stream, &request.outbox, &request.consumer_name],
    )?;
    let receipt = match (request.offset, &*request.position) {
        (Some(offset), "") => Receipt::Offset(Offset(offset)),
        (None, "") => return Err(Refusal::new(Code::InvalidOffset, "give offset or position")),
        (Some(offset), text) => Receipt::Part(position(text)?, Offset(offset)),
        (None, text) => Receipt::Position(position(text)?),
    };
    let confirmed = zone
        .confirm(reader, receipt, holder(request.holder))
        .await?;
    Ok(ConfirmReceiptResponse {
        cursor: confirmed.cursor.0,
        added: confirmed.is_new,
    })
}

pub async fn lease(
    zone: &Zone,
    (caller, session): (&Caller, &Session),
    request: LeaseConsumerRequest,
) -> Result<LeaseConsumerResponse, Refusal> {
    let names @ [.., name] = [&*request.stream, &request.outbox, &request.consumer_name];
    let settings = request.settings.as_option().map(settings).transpose()?;
    let reader = match settings {
        Some(_) => reader(zone, caller, names)?,
        None => caller.reader(log(zone, caller, names)?, name),
    };
    let unnamed = || Refusal::new(Code::InvalidConsumer, "holder: give a random number");
    let claim = Claim {
        holder: holder(request.holder).ok_or_else(unnamed)?,
        is_standing_by: request.standing_by,
        is_shared: request.read_only,
    };
    let mut response = LeaseConsumerResponse {
        granted: zone.lease((&reader.log, name), claim, session)?,
        lease_ms: LEASE_MS as u32,
        ..Default::default()
    };
    let is_kept = request.only_if_new && zone.owner_of(&reader.log, name).is_some();
    if let Some((start, wanted)) = settings.filter(|_| response.granted && !is_kept) {
        let earlier = zone.filter_of(&zone.consumer(&reader.log, name)?);
        let differs = (wanted.filter.as_ref()).is_some_and(|(terms, _)| *terms != earlier);
        let earlier = bsfg_proto::Filter::from(Filter(&earlier));
        response.earlier_filter = (differs && !earlier.is_empty()).then_some(earlier).into();
        let added = zone
            .blocking(move |zone| zone.add_consumer(&reader, start, &wanted))
            .await?;
        let gone = Gap::between(Offset(0), added.cursor, GapReason::Trimmed);
        let gone = gone.filter(|_| added.is_new && start == Start::Oldest);
        (response.added, response.gap) = (added.is_new, gone.as_ref().map(page::gap).into());
    }
    Ok(response)
}

pub fn settings(given: &ConsumerSettings) -> Result<(Start, Wanted), Refusal> {
    let start = match (given.start_unix_ms, given.start_now) {
        (Some(unix_ms), _) => Start::UnixMs(unix_ms),
        (None, true) => Start::Now,
        (None, false) => Start::Oldest,
    };
    let filter = given.filter.as_option();
    let filter = filter.map(|it| it.to_terms().map(|terms| (terms, it.to_string())));
    let wanted = Wanted {
        filter: filter.transpose()?,
        stalled_after_s: given.stalled_after_seconds,
    };
    Ok((start, wanted))
}
