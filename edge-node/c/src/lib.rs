//! The functions of `include/bsfg.h`, which documents them and says what their callers promise.
#![no_std]

mod board;
mod values;

use core::{ffi::c_void, mem::MaybeUninit, panic::PanicInfo, slice};

use bsfg_edge::{Device, Memory, Offset, Provisioning};

use board::Board;
use values::{Draft, Item, Layout, Outcome, Status};

/// `BSFG_MEMORY_BYTES`.
const MEMORY_BYTES: usize = 12 * 1024;
const _: () = assert!(size_of::<Place>() + align_of::<Place>() <= MEMORY_BYTES);

type Node = Device<'static, Board, Board>;

/// What the caller's memory holds, before the index.
struct Place {
    memory: MaybeUninit<Memory<&'static mut [u8], Board>>,
    node: MaybeUninit<Node>,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bsfg_mount(
    node: &mut MaybeUninit<*mut Node>,
    memory: *mut u8,
    memory_bytes: usize,
    board: &Board,
    layout: Option<&Layout>,
    block: *const u8,
    block_bytes: usize,
) -> Outcome {
    let Some(index_bytes) = memory_bytes.checked_sub(MEMORY_BYTES) else {
        return Outcome::TooLittleMemory;
    };
    // SAFETY: the caller lends both for good. The place and the index lie apart within `memory`.
    let (place, index, block) = unsafe {
        let (place, index) = (
            memory.add(memory.align_offset(align_of::<Place>())),
            memory.add(MEMORY_BYTES),
        );
        index.write_bytes(0, index_bytes);
        (
            &mut *place.cast::<Place>(),
            slice::from_raw_parts_mut(index, index_bytes),
            slice::from_raw_parts(block, block_bytes),
        )
    };
    let Ok(provisioning) = Provisioning::parse(block) else {
        return Outcome::BadProvisioning;
    };
    let layout = layout.map_or_else(
        || bsfg_edge::Layout::spi_nor(board.flash_bytes),
        Layout::get,
    );
    let layout = layout.with_write_unit(board.write_unit);
    let memory = lend(&mut place.memory, index);
    match Device::mount(provisioning, *board, layout, *board, memory) {
        Ok(mounted) => {
            node.write(place.node.write(mounted));
            Outcome::Ok
        }
        Err(error) => error.into(),
    }
}

/// Apart from `bsfg_mount`, so that the buffers are off the stack during recovery.
#[inline(never)]
fn lend<I: AsMut<[u8]>>(
    place: &mut MaybeUninit<Memory<I, Board>>,
    index: I,
) -> &mut Memory<I, Board> {
    place.write(Memory::new(index))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn bsfg_receive(node: &mut Node, bytes: *const u8, len: usize) -> usize {
    // SAFETY: the caller gives `len` bytes.
    node.receive(unsafe { slice::from_raw_parts(bytes, len) })
}

#[unsafe(no_mangle)]
extern "C" fn bsfg_output(node: &mut Node, bytes: &mut MaybeUninit<*const u8>) -> usize {
    let output = node.output();
    bytes.write(output.as_ptr());
    output.len()
}

#[unsafe(no_mangle)]
extern "C" fn bsfg_consume(node: &mut Node, len: usize) {
    node.consume(len);
}

#[unsafe(no_mangle)]
extern "C" fn bsfg_deadline_ms(node: &Node) -> u64 {
    node.deadline_ms()
}

#[unsafe(no_mangle)]
extern "C" fn bsfg_maintain(node: &mut Node) -> bool {
    node.maintain()
}

#[unsafe(no_mangle)]
extern "C" fn bsfg_append(node: &mut Node, draft: &Draft) -> Outcome {
    match draft.get().map(|draft| node.append(&draft)) {
        Some(Ok(appended)) if appended.duplicate => Outcome::Duplicate,
        Some(Ok(_)) => Outcome::Ok,
        Some(Err(refusal)) => refusal.into(),
        None => Outcome::InvalidFact,
    }
}

#[unsafe(no_mangle)]
extern "C" fn bsfg_fetch(
    node: &mut Node,
    limit: usize,
    visit: extern "C" fn(*mut c_void, &Item),
    context: *mut c_void,
) -> Outcome {
    let fetched = node.fetch(limit, |fetched, is_redelivered| {
        if let Some(item) = Item::new(&fetched, is_redelivered) {
            visit(context, &item);
        }
    });
    fetched.map_or_else(Outcome::from, |()| Outcome::Ok)
}

#[unsafe(no_mangle)]
extern "C" fn bsfg_confirm(node: &mut Node, offset: u64) -> Outcome {
    (node.confirm(Offset(offset))).map_or_else(Outcome::from, |_| Outcome::Ok)
}

#[unsafe(no_mangle)]
extern "C" fn bsfg_get_status(node: &Node, status: &mut MaybeUninit<Status>) {
    let now = node.status();
    status.write(Status {
        waiting: now.waiting,
        unread: now.unread,
        is_linked: now.is_linked,
    });
}

#[panic_handler]
fn panic(_: &PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn bsfg_panic();
    }
    loop {
        bsfg_panic();
    }
}
