//! Which points share a request.

use std::ops::Range;

use super::point::Point;
use super::wire::Request;

/// Points that one request reads, as indexes into a list that is sorted by address.
pub type Block = Range<usize>;

/// Only points that touch are joined: a register between them may be absent, or be cleared by a read.
pub fn blocks(points: &[Point]) -> Vec<Block> {
    let mut blocks: Vec<(Block, Request)> = Vec::new();
    for (index, point) in points.iter().enumerate() {
        match blocks.last_mut() {
            Some((block, request)) if let Some(wider) = joined(*request, point.request) => {
                (block.end, *request) = (index + 1, wider);
            }
            _ => blocks.push((index..index + 1, point.request)),
        }
    }
    blocks.into_iter().map(|(block, _)| block).collect()
}

/// The request that covers all of `points`.
pub fn request(points: &[Point]) -> Request {
    let (first, end) = (
        points[0].request,
        points.iter().map(|it| it.request.end()).max(),
    );
    Request {
        count: (end.unwrap_or_default() - u32::from(first.address)) as u16,
        ..first
    }
}

fn joined(first: Request, next: Request) -> Option<Request> {
    let touches = (first.unit_id, first.table) == (next.unit_id, next.table)
        && u32::from(next.address) <= first.end();
    let count = touches.then(|| first.end().max(next.end()) - u32::from(first.address))?;
    (count <= first.table.count_max().into()).then_some(Request {
        count: count as u16,
        ..first
    })
}
