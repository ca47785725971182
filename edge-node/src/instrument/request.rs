//! What a line asks for. One without an `op` is a fact to append.

use bsfg_core::fact::{FactError, line::Members};

use crate::Offset;

/// A reply is written before the link gets its next turn, so it is kept short.
const FETCH_LIMIT_MAX: u64 = 16;

pub enum Request {
    Append,
    Fetch { limit: usize },
    Confirm { offset: Offset },
    Status,
}

pub enum BadRequest {
    Field(FactError),
    Usage(&'static str),
}

impl From<FactError> for BadRequest {
    fn from(error: FactError) -> Self {
        Self::Field(error)
    }
}

impl Request {
    pub fn parse(line: &[u8]) -> Result<Self, BadRequest> {
        // A line that is no JSON object gets its error from the parser of facts.
        if has_op(line) != Ok(true) {
            return Ok(Self::Append);
        }
        let mut spare = [0; 32];
        let mut members = Members::open(line, &mut spare)?;
        let (mut op, mut limit, mut offset) = (None, None, None);
        while let Some(name) = members.next_field()? {
            let is_repeated = match name {
                "op" => op.replace(members.text("op")?).is_some(),
                "limit" => limit.replace(members.integer("limit")?).is_some(),
                "offset" => offset.replace(members.integer("offset")?).is_some(),
                _ if op == Some(Some("append")) => break,
                _ => return Err(Members::unknown(name).into()),
            };
            if is_repeated {
                return Err(Members::repeated(name).into());
            }
        }
        let usage = match (op.flatten(), limit.flatten(), offset.flatten()) {
            (Some("fetch"), limit @ (None | Some(1..)), None) => {
                let limit = limit.unwrap_or(FETCH_LIMIT_MAX).min(FETCH_LIMIT_MAX) as usize;
                return Ok(Self::Fetch { limit });
            }
            (Some("confirm"), None, Some(offset)) => {
                return Ok(Self::Confirm {
                    offset: Offset(offset),
                });
            }
            (Some("status"), None, None) => return Ok(Self::Status),
            (Some("fetch"), ..) => "fetch takes only a limit, of at least 1",
            (Some("confirm"), ..) => "confirm takes an offset, and nothing else",
            (Some("status"), ..) => "status takes no other field",
            _ => "op is fetch, confirm or status; to append, send the fact with no op",
        };
        Err(BadRequest::Usage(usage))
    }
}

fn has_op(line: &[u8]) -> Result<bool, FactError> {
    let mut spare = [0; 32];
    let mut members = Members::open(line, &mut spare)?;
    while let Some(name) = members.next_field()? {
        if name == "op" {
            return Ok(true);
        }
        members.json("line")?;
    }
    Ok(false)
}
