//! A device on a bench: its flash, an instrument, a line to a gateway, and a clock that tests turn.

mod disk;
mod flash;
pub mod gateway;
pub mod owned;
mod zone;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;

use bsfg_core::link::TextLines;
use bsfg_edge::{Board, Draft, Instrument, Layout, Memory, MountError, Node, Provisioning, Region};
use embedded_io::{ErrorType, Read, ReadReady, Write, WriteReady};
use fastrand::Rng;
pub use flash::{Flash, PAGE_BYTES};
use gateway::Gateway;
use serde_json::{Value, json};

pub const PLANT: &str = "PlantA";
pub const DEVICE: &str = "PlantA/filler-3";
pub const KEY: [u8; 32] = [7; 32];

/// How many sectors the outbox has, and how many pages each. The inbox and table have two pages each.
#[derive(Clone, Copy)]
pub struct Shape(pub u32, pub u32);

impl Shape {
    pub const SMALL: Self = Self(3, 1);
    pub const OUTBOX_PAGE: usize = 4;

    fn pages(self) -> usize {
        Self::OUTBOX_PAGE + (self.0 * self.1) as usize
    }

    pub fn outbox(self) -> Region {
        Region::new(
            (Self::OUTBOX_PAGE * PAGE_BYTES) as u32,
            self.1 * PAGE_BYTES as u32,
            self.0,
        )
    }

    pub fn layout(self) -> Layout {
        let pages = |first: usize| Region::new((first * PAGE_BYTES) as u32, PAGE_BYTES as u32, 2);
        Layout::new(self.outbox(), pages(0), pages(2))
    }
}

/// A board, which outlives the node that runs on it.
pub struct Device<const UNIT: usize = 4> {
    pub flash: RefCell<Flash<UNIT>>,
    pub key: [u8; 32],
    pub now_ms: Cell<u64>,
    /// What its own clock says, if it has one.
    pub unix_ms: Option<u64>,
    pub index_bytes: usize,
    pub layout: Layout,
    pub instrument: Instrument<'static>,
    rng: RefCell<Rng>,
}

impl<const UNIT: usize> Device<UNIT> {
    pub fn new(shape: Shape, seed: u64) -> Self {
        Self {
            flash: RefCell::new(Flash::blank(shape.pages())),
            key: KEY,
            now_ms: Cell::new(0),
            unix_ms: None,
            index_bytes: 64 * shape.pages(),
            layout: shape.layout(),
            instrument: Instrument::default(),
            rng: RefCell::new(Rng::with_seed(seed)),
        }
    }

    /// With the layout and the index of the firmware, on a flash of this many bytes.
    pub fn with_layout(layout: Layout, flash_bytes: usize) -> Self {
        Self {
            flash: RefCell::new(Flash::blank(flash_bytes / PAGE_BYTES)),
            index_bytes: 5 * 1024,
            layout,
            ..Self::new(Shape::SMALL, 1)
        }
    }

    /// The same board, for an instrument that sends text.
    pub fn listening(mut self, poll: &'static [u8]) -> Self {
        self.instrument.lines = Some(TextLines {
            subject: "scale:1",
            predicate: "weighed",
            poll,
            poll_every_ms: 1_000,
            pause_max_ms: TextLines::PAUSE_MAX_MS,
        });
        self
    }

    pub fn provisioning(&self) -> Provisioning<'static> {
        let mut provisioning = Provisioning::new(DEVICE, PLANT, PLANT, self.key);
        provisioning.instrument = self.instrument;
        provisioning
    }

    pub fn mount_error(&self) -> Option<MountError> {
        let mut memory = Memory::new(vec![0; self.index_bytes]);
        Node::mount(
            self.provisioning(),
            &self.flash,
            self.layout,
            self,
            &mut memory,
        )
        .err()
    }

    /// Runs `test` on a freshly mounted node. `None` if the power failed while it was mounting.
    pub fn try_boot<R>(&self, test: impl FnOnce(&mut Bench<'_, UNIT>) -> R) -> Option<R> {
        let mut memory = Memory::new(vec![0; self.index_bytes]);
        let node = Node::mount(
            self.provisioning(),
            &self.flash,
            self.layout,
            self,
            &mut memory,
        );
        assert!(
            node.is_ok() || self.flash.borrow().is_off,
            "{:?}",
            node.err()
        );
        Some(test(&mut Bench {
            node: node.ok()?,
            device: self,
            line: Wire::default(),
            instrument: Wire::default(),
        }))
    }

    pub fn boot<R>(&self, test: impl FnOnce(&mut Bench<'_, UNIT>) -> R) -> R {
        self.try_boot(test).unwrap()
    }
}

impl<const UNIT: usize> Board for &Device<UNIT> {
    fn now_ms(&mut self) -> u64 {
        self.now_ms.get()
    }

    fn unix_ms(&mut self) -> Option<u64> {
        self.unix_ms
    }

    fn random(&mut self) -> Option<[u8; 32]> {
        Some(std::array::from_fn(|_| self.rng.borrow_mut().u8(..)))
    }
}

/// A running node, and what is plugged into it.
pub struct Bench<'a, const UNIT: usize> {
    pub node: Node<'a, Flash<UNIT>, &'a Device<UNIT>>,
    pub device: &'a Device<UNIT>,
    pub line: Wire,
    pub instrument: Wire,
}

impl<const UNIT: usize> Bench<'_, UNIT> {
    /// Sends bytes to the instrument port, and returns the replies.
    pub fn send(&mut self, bytes: &[u8]) -> Vec<Value> {
        self.instrument.to_node.extend(bytes);
        while self.node.poll_instrument(&mut self.instrument) == Ok(true) {}
        let replies = String::from_utf8(std::mem::take(&mut self.instrument.from_node)).unwrap();
        replies
            .lines()
            .map(|reply| serde_json::from_str(reply).unwrap())
            .collect()
    }

    pub fn ask(&mut self, request: &Value) -> Value {
        let [reply] = self
            .send(format!("{request}\n").as_bytes())
            .try_into()
            .unwrap();
        reply
    }

    pub fn status(&mut self) -> Value {
        self.ask(&json!({"op": "status"}))
    }

    /// Fetches and confirms a page as an instrument does. Returns its ids if they are confirmed.
    pub fn take_commands(&mut self) -> Vec<String> {
        let page = self.ask(&json!({"op": "fetch"}));
        assert_eq!(page["gap"], Value::Null);
        let facts = page["facts"].as_array().unwrap();
        let mut confirm =
            |last: &Value| self.ask(&json!({"op": "confirm", "offset": last["offset"]}));
        if facts
            .last()
            .is_none_or(|last| confirm(last)["status"] != "confirmed")
        {
            return Vec::new();
        }
        facts
            .iter()
            .map(|fact| fact["message_id"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Lets 20 ms pass on a fast line, which `fault` may disturb in each direction.
    pub fn step_with(&mut self, gateway: &mut Gateway, mut fault: impl FnMut(&mut Vec<u8>)) {
        self.device.now_ms.update(|now_ms| now_ms + 20);
        while self.node.poll_link(&mut self.line) == Ok(true) {}
        let mut up = std::mem::take(&mut self.line.from_node);
        fault(&mut up);
        let mut down = gateway.exchange(&up, self.device.now_ms.get());
        fault(&mut down);
        self.line.to_node.extend(down);
    }

    pub fn step(&mut self, gateway: &mut Gateway) {
        self.step_with(gateway, |_| {});
    }

    /// Lets this much time pass, a second at a step.
    pub fn idle(&mut self, gateway: &mut Gateway, seconds: u64) {
        for _ in 0..seconds {
            self.device.now_ms.update(|now_ms| now_ms + 940);
            (0..3).for_each(|_| self.step(gateway));
        }
    }

    /// Steps until `is_done`, and returns the milliseconds that it took.
    #[track_caller]
    pub fn until(
        &mut self,
        gateway: &mut Gateway,
        mut is_done: impl FnMut(&mut Self, &mut Gateway) -> bool,
    ) -> u64 {
        let start_ms = self.device.now_ms.get();
        while !is_done(self, gateway) {
            assert!(
                self.device.now_ms.get() - start_ms < 60_000,
                "stuck at {}",
                self.status()
            );
            self.step(gateway);
        }
        self.device.now_ms.get() - start_ms
    }

    #[track_caller]
    pub fn drain(&mut self, gateway: &mut Gateway) -> u64 {
        self.until(gateway, |bench, _| {
            bench.node.status().is_linked && bench.node.status().waiting == 0
        })
    }

    /// Appends the reading of this number, whose encoding is exactly `bytes` long.
    pub fn append(
        &mut self,
        number: u64,
        bytes: usize,
    ) -> Result<bsfg_edge::Appended, bsfg_edge::Refusal> {
        self.node
            .append(&Draft::new(&id(number), "t:1", "is", &object(bytes)))
    }
}

/// The object that makes a numbered reading's encoding exactly `bytes` long.
pub fn object(bytes: usize) -> String {
    "1".repeat(bytes - 43 - usize::from(bytes > 170))
}

/// The layout of the STM32F405's own flash.
pub const INTERNAL: Layout = Layout::new(
    Region::new(512 << 10, 128 << 10, 4),
    Region::new(256 << 10, 128 << 10, 2),
    Region::new(16 << 10, 16 << 10, 2),
);

pub fn id(number: u64) -> String {
    format!("r{number:07}")
}

pub fn ids(numbers: std::ops::Range<u64>) -> Vec<String> {
    numbers.map(id).collect()
}

pub fn reading(number: u64) -> Value {
    json!({"message_id": id(number), "subject": "t:1", "predicate": "is", "object": {"n": number, "pad": "x".repeat(number as usize % 7 * 40)}})
}

/// A port as the node sees it.
#[derive(Default)]
pub struct Wire {
    pub to_node: VecDeque<u8>,
    pub from_node: Vec<u8>,
    /// Whether it takes one byte at a time, as a UART without a FIFO does.
    pub is_uart: bool,
}

impl ErrorType for Wire {
    type Error = Infallible;
}

impl ReadReady for Wire {
    fn read_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!self.to_node.is_empty())
    }
}

impl Read for Wire {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Infallible> {
        assert!(!self.to_node.is_empty(), "the node would block");
        Ok(std::io::Read::read(&mut self.to_node, buffer).unwrap())
    }
}

impl WriteReady for Wire {
    fn write_ready(&mut self) -> Result<bool, Infallible> {
        Ok(!self.is_uart || self.from_node.is_empty())
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        let taken = if self.is_uart { &bytes[..1] } else { bytes };
        self.from_node.extend(taken);
        Ok(taken.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}
