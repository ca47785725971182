//! What a program should know, though no call has failed.

use std::fmt;

use bsfg_proto::GapView;

/// Offsets, both included, whose facts a reader will not get.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gap {
    pub first_offset: u64,
    pub last_offset: u64,
    /// `trimmed`, `damaged` or `expired`.
    pub reason: String,
}

impl Gap {
    pub(crate) fn of(gap: &GapView<'_>) -> Self {
        Self {
            first_offset: gap.first_offset,
            last_offset: gap.last_offset,
            reason: gap.reason.into(),
        }
    }
}

/// It goes to standard error, unless [`Gateway::on_notice`](crate::Gateway::on_notice) takes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// A call is being tried again, for this reason.
    Retrying(String),
    /// That call has succeeded.
    Resumed,
    /// Another worker holds this consumer.
    StandingBy(String),
    /// It has stopped, and this one has the consumer now.
    TookOver(String),
    /// This name was new, and is a consumer from now on.
    Added(String),
    /// The consumer had this other filter, and has passed what that did not match.
    FilterReplaced(String),
    Gap(Gap),
    /// The log was restored or replaced, so reading starts over.
    Rewound,
    /// The gateway is too old to keep a second worker away from this consumer.
    Unguarded(String),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Retrying(why) => write!(f, "{why}; retrying"),
            Self::Resumed => f.write_str("the gateway is taking calls again"),
            Self::StandingBy(name) => {
                write!(f, "another worker holds the consumer {name:?}; standing by")
            }
            Self::TookOver(name) => write!(f, "took over the consumer {name:?}"),
            Self::Added(name) => write!(
                f,
                "added the consumer {name:?}; the log keeps facts for it until `bsfg consumer remove`"
            ),
            Self::FilterReplaced(filter) => write!(
                f,
                "replaced the consumer's filter, {filter}; `bsfg consumer rewind` brings back what that has passed"
            ),
            Self::Gap(Gap {
                first_offset,
                last_offset,
                reason,
            }) => {
                write!(
                    f,
                    "gap: offsets {first_offset} to {last_offset} are gone ({reason})"
                )
            }
            Self::Rewound => f.write_str("the log was restored or replaced; starting over"),
            Self::Unguarded(name) => {
                write!(
                    f,
                    "the gateway is too old for leases; run only one worker as {name:?}"
                )
            }
        }
    }
}
