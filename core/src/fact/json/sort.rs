//! Sorts the members of an object that is canonical in all but their order.

use core::{cmp::Ordering, iter};

use super::string;
use crate::fact::error::{Excerpt, Reason};

/// Sorts `"key":value,"key":value`, and refuses a repeated key.
pub fn members(text: &mut [u8], scratch: &mut [u8]) -> Result<(), Reason> {
    if sort_through_index(text, scratch).is_none() {
        sort_in_place(text);
    }
    let mut previous = None;
    for start in starts(text) {
        if previous.is_some_and(|previous| compare(text, previous, start).is_eq()) {
            return Err(Reason::Repeated(Excerpt::new(string::chars(
                &text[start + 1..],
            ))));
        }
        previous = Some(start);
    }
    Ok(())
}

/// Needs room for a copy of the text and four bytes a member; `None` if there is less.
fn sort_through_index(text: &mut [u8], scratch: &mut [u8]) -> Option<()> {
    let (copy, index) = scratch.split_at_mut_checked(text.len())?;
    let index = index.as_chunks_mut().0;
    let mut count = 0;
    for start in starts(text) {
        *index.get_mut(count)? = (start as u32).to_ne_bytes();
        count += 1;
    }
    let index = &mut index[..count];
    let start = |entry: [u8; 4]| u32::from_ne_bytes(entry) as usize;
    heapsort(index, |a, b| compare(text, start(a), start(b)).is_lt());

    copy.copy_from_slice(text);
    let mut at = 0;
    for &entry in &*index {
        let member = &copy[start(entry)..member_end(copy, start(entry))];
        text[at..at + member.len()].copy_from_slice(member);
        at += member.len() + 1;
        if let Some(comma) = text.get_mut(at - 1) {
            *comma = b',';
        }
    }
    Some(())
}

/// The library's sort recurses, and takes several kilobytes of a device's flash.
fn heapsort<T: Copy>(items: &mut [T], less: impl Fn(T, T) -> bool) {
    let sift_down = |heap: &mut [T], mut parent: usize| {
        while let Some(&left) = heap.get(2 * parent + 1) {
            let right_wins = heap
                .get(2 * parent + 2)
                .is_some_and(|&right| less(left, right));
            let child = 2 * parent + 1 + usize::from(right_wins);
            if !less(heap[parent], heap[child]) {
                break;
            }
            heap.swap(parent, child);
            parent = child;
        }
    };
    for parent in (0..items.len() / 2).rev() {
        sift_down(items, parent);
    }
    for end in (1..items.len()).rev() {
        items.swap(0, end);
        sift_down(&mut items[..end], 0);
    }
}

/// Insertion sort: each member in turn changes places with the run of greater ones before it.
fn sort_in_place(text: &mut [u8]) {
    let mut start = member_end(text, 0) + 1;
    while start < text.len() {
        let end = member_end(text, start);
        let place = starts(&text[..start - 1]).find(|&other| compare(text, other, start).is_gt());
        if let Some(place) = place {
            text[place..start - 1].reverse();
            text[start..end].reverse();
            text[place..end].reverse();
        }
        start = end + 1;
    }
}

fn compare(text: &[u8], a: usize, b: usize) -> Ordering {
    string::compare(&text[a + 1..], &text[b + 1..])
}

fn starts(text: &[u8]) -> impl Iterator<Item = usize> {
    let next = |&start: &usize| Some(member_end(text, start) + 1).filter(|&next| next < text.len());
    iter::successors(Some(0), next)
}

/// Where the comma after the member at `at` is, or the end of the text.
fn member_end(text: &[u8], mut at: usize) -> usize {
    let (mut depth, mut in_string) = (0, false);
    while let Some(byte) = text.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => at += 1,
            _ if in_string => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            b',' if depth == 0 => break,
            _ => {}
        }
        at += 1;
    }
    at
}
