//! A message's own time.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// Takes ISO 8601, or a count since 1970 whose unit shows in its length: that covers 2001 to 2286.
pub fn unix_ms(text: &str, zone: Option<&TimeZone>) -> Result<u64, String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if whole
        .bytes()
        .chain(fraction.bytes())
        .all(|byte| byte.is_ascii_digit())
    {
        let ms = format!("{whole}{fraction}000")
            .get(..13)
            .and_then(|digits| digits.parse().ok());
        return (ms.filter(|_| matches!(whole.len(), 10 | 13 | 16 | 19))).ok_or_else(|| {
            format!("the time {text} is no count of seconds, or of their thousandths, since 1970")
        });
    }
    let time = match (text.parse::<Timestamp>(), text.parse::<DateTime>(), zone) {
        (Ok(time), ..) => time,
        (_, Ok(local), Some(zone)) => {
            (zone.to_ambiguous_timestamp(local).unambiguous()).map_err(|_| {
                format!("the time {text:?} comes twice in --time-zone, or never; give it an offset")
            })?
        }
        (_, Ok(_), None) => return Err(format!("the time {text:?} has no zone; give --time-zone")),
        _ => {
            return Err(format!(
                "the time {text:?} is not like 2026-03-01T06:00:00Z"
            ));
        }
    };
    u64::try_from(time.as_millisecond()).map_err(|_| format!("the time {text:?} is before 1970"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_one_time_is_that_time_and_a_doubtful_one_is_refused() {
        let berlin = TimeZone::get("Europe/Berlin").unwrap();
        for text in [
            "1772344800.25",
            "1772344800250",
            "1772344800250999",
            "1772344800250999999",
            "2026-03-01T06:00:00.25Z",
            "2026-03-01 01:00:00.250-05:00",
            "2026-03-01 07:00:00.25",
        ] {
            assert_eq!(
                unix_ms(text, Some(&berlin)),
                Ok(1_772_344_800_250),
                "{text}"
            );
        }
        for text in [
            "86400",
            "20260301060000",
            "01/03/2026 06:00",
            "2026-10-25 02:30",
            "1969-01-01T00:00Z",
        ] {
            assert!(unix_ms(text, Some(&berlin)).is_err(), "{text}");
        }
        assert!(
            unix_ms("2026-03-01 07:00", None)
                .unwrap_err()
                .contains("--time-zone")
        );
    }
}
