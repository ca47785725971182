//! The gateway's congestion control, alone and beside quinn's CUBIC, on simulated links.

mod flow;
mod link;

use std::sync::Arc;
use std::time::Duration;

use bsfg_net::congestion::Factory;
use bsfg_tests::proxy::{Queue, Shape};
use quinn_proto::congestion::CubicConfig;

use self::link::Link;

const OURS: usize = 0;
const CUBIC: usize = 1;

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn wan(queue: Queue) -> Shape {
    Shape {
        delay: ms(50),
        bits_per_second: Some(10_000_000),
        queue,
        ..Shape::default()
    }
}

fn alone(shape: Shape, seed: u8) -> Link {
    let mut link = Link::new(shape, &[Arc::new(Factory)], seed);
    link.start(OURS);
    link
}

/// The flow that is `first` has the link to itself for a while.
fn shared(shape: Shape, first: usize) -> Link {
    let cubic = Arc::new(CubicConfig::default());
    let mut link = Link::new(shape, &[Arc::new(Factory), cubic], 1);
    link.start(first);
    link.run(5);
    link.start(1 - first);
    link.run(10);
    link
}

#[track_caller]
fn assert_fair(link: &mut Link) {
    let flows = link.run(60);
    let share = flows[OURS].used / flows[CUBIC].used;
    assert!((0.5..=2.0).contains(&share), "{flows:?}");
    assert!(flows[CUBIC].lost < 0.01, "{flows:?}");
}

fn assert_fair_whoever_is_first(shape: Shape) {
    assert_fair(&mut shared(shape, OURS));
    assert_fair(&mut shared(shape, CUBIC));
}

#[test]
fn short_queue_is_shared_with_cubic() {
    assert_fair_whoever_is_first(wan(Queue::Holding(ms(15))));
}

#[test]
fn deep_queue_is_shared_with_cubic() {
    assert_fair_whoever_is_first(wan(Queue::Holding(ms(300))));
}

#[test]
fn codel_is_shared_with_cubic_on_a_short_path_and_a_long_one() {
    for delay in [ms(10), ms(50), ms(150)] {
        assert_fair_whoever_is_first(Shape {
            delay,
            ..wan(Queue::CoDel)
        });
    }
}

#[test]
fn policer_is_shared_with_cubic() {
    assert_fair_whoever_is_first(wan(Queue::Policer(ms(30))));
}

#[test]
fn link_is_shared_again_after_its_noise_has_ended() {
    for queue in [Queue::Holding(ms(15)), Queue::CoDel] {
        let noisy = Shape {
            loss: 0.01,
            ..wan(queue)
        };
        let mut link = shared(noisy, OURS);
        link.run(30);
        link.shape = wan(queue);
        link.run(60);
        assert_fair(&mut link);
    }
}

#[test]
fn satellite_link_is_filled_from_the_start_with_a_short_queue() {
    let flow = alone(Shape::satellite(), 1).run(60)[OURS];
    assert!(flow.used > 0.92 && flow.wait < ms(200), "{flow:?}");
}

#[test]
fn satellite_link_is_mostly_filled_despite_random_loss_and_jitter() {
    for (loss, jitter, used_min) in [(0.01, 0, 0.7), (0.03, 0, 0.7), (0.01, 20, 0.5)] {
        for seed in 0..3 {
            let shape = Shape {
                loss,
                ..Shape::satellite()
            };
            let mut link = alone(shape, seed);
            link.jitter = ms(jitter);
            let flow = link.run(60)[OURS];
            assert!(flow.used > used_min, "{loss}, {jitter}, {seed}: {flow:?}");
        }
    }
}

#[test]
fn noise_that_begins_later_is_recognised() {
    let mut link = alone(Shape::satellite(), 1);
    link.run(30);
    link.shape.loss = 0.01;
    let flow = link.run(60)[OURS];
    assert!(flow.used > 0.7, "{flow:?}");
}

#[test]
fn slow_link_queues_only_a_few_packets() {
    let shape = Shape {
        bits_per_second: Some(9600),
        queue: Queue::Holding(Duration::from_secs(600)),
        ..Shape::satellite()
    };
    let flow = alone(shape, 1).run(3600)[OURS];
    assert!(flow.used > 0.95 && flow.wait < ms(6000), "{flow:?}");
}

#[test]
fn deep_queue_is_emptied_once_the_other_flow_has_gone() {
    let mut link = shared(wan(Queue::Holding(ms(500))), OURS);
    assert!(link.run(20)[OURS].wait > ms(200));
    link.stop(CUBIC);
    link.run(60);
    let flow = link.run(60)[OURS];
    assert!(flow.used > 0.95 && flow.wait < ms(60), "{flow:?}");
}

#[test]
fn path_that_grows_longer_is_filled_again() {
    let short = Shape {
        delay: ms(10),
        ..Shape::satellite()
    };
    let mut link = alone(short, 1);
    link.run(10);
    link.shape = Shape::satellite();
    link.run(60);
    let flow = link.run(60)[OURS];
    assert!(flow.used > 0.9, "{flow:?}");
}

#[test]
fn same_seed_gives_the_same_run() {
    let run = || format!("{:?}", shared(wan(Queue::CoDel), OURS).run(5));
    assert_eq!(run(), run());
}
