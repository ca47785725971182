#![no_std]
#![forbid(unsafe_code)]

pub mod fact;
#[doc(hidden)]
pub mod link;
