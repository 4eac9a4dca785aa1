//! The bytes that `spool-format.md` describes. If one of these fails, the format has changed and needs a new version.

use super::model::{Op, View, open, spool_after};
use crate::event::{AlertKind, Fault, Format, Id, Lane, Meta, Reason, Step, Time};
use crate::queue::NewEvents;
use crate::store::sim::Sim;
use crate::store::{
    Flight, Frames, MAX_FLIGHT_SPANS, MAX_REMOVALS, Note, Owner, Span, encode_state,
};

const SEGMENT: &str = "queues/default/pending/0000000000000001.seg";
const STATE: &str = "queues/default/state";

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn holding(meta: &Meta) -> Sim {
    // The salt is the thread's next random number but one: the queue's temporary name takes the first.
    fastrand::seed(7);
    let sim = Sim::new();
    let mut frames = Frames::default();
    frames.push(0, meta, br#"{"n":1}"#);
    open(&sim)
        .unwrap()
        .accept(&mut [NewEvents {
            frames: &mut frames,
            source: None,
            is_indivisible: true,
            obeys_mode: true,
        }])
        .unwrap();
    sim
}

fn plain() -> Meta {
    let id = "01944f2c-0000-7000-8000-000000000001".parse().unwrap();
    Meta {
        id,
        enqueued_at: Time(1_767_225_600_025),
        ..Meta::new(Format::Json, [("source".into(), "erp".into())].into())
    }
}

#[test]
fn a_segment_and_its_state_are_these_bytes() {
    let files = holding(&plain()).files();
    let segment = &files[SEGMENT];
    let state = &files[STATE];
    assert_eq!(segment[..32], segment[32..64]);
    assert_eq!(state[..512], state[65536..66048]);
    let state_bytes = 20 + usize::from(state[6]);
    let parts = [
        &segment[..32],
        &segment[64..92],
        &segment[92..],
        &state[..state_bytes],
        &state[508..512],
    ];
    insta::assert_snapshot!("segment_and_state", parts.map(hex).join("\n"));
}

#[test]
fn every_field_of_an_event_is_these_bytes() {
    let fault = Fault {
        reason: Reason::InDoubt,
        code: Some("a:b".into()),
        message: "m".into(),
        at: Time(300),
        output: Some("o".into()),
    };
    let history = vec![
        Step::Failed(fault.clone()),
        Step::Edited {
            at: Time(5),
            by: "me".into(),
        },
        Step::Replayed { at: Time(6) },
    ];
    let due_at = Some(Time(70_000));
    let replayed_at = Some(Time(6));
    let origin = Some("{}".into());
    let meta = Meta {
        format: Format::Raw,
        periodic: true,
        tries: 2,
        edits: 1,
        due_at,
        replayed_at,
        error: Some(fault),
        history,
        origin,
        ..plain()
    };
    let meta = Meta {
        died_of: Some(Reason::Imported),
        ..meta
    };
    insta::assert_snapshot!(
        "full_event",
        hex(&holding(&meta).files()["queues/default/dlq/0000000000000001.seg"][92..])
    );
}

#[test]
fn the_steps_that_name_a_person_are_these_bytes() {
    let (at, by) = (Time(6), "me".to_owned());
    let steps = vec![
        Step::ReplayedBy { at, by: by.clone() },
        Step::Held { at, by },
    ];
    assert_eq!(
        crate::store::encode(&steps),
        b"\x02\x03\x06\x02me\x04\x06\x02me"
    );
}

#[test]
fn the_largest_state_fits_in_its_slot() {
    let sim = Sim::new();
    let span = Span {
        lane: Lane::Deferred,
        segment: 9_999_999_999_999_999,
        from: u32::MAX.into(),
        to: u32::MAX.into(),
    };
    let long = "x".repeat(5000);
    let fault = Fault {
        code: Some(long.clone()),
        output: Some(long.clone()),
        ..Fault::new(Reason::Held, &long)
    };
    let note = Note::new(Some(Id::new()), &fault, &vec![long; 9]);
    let state = open(&sim).unwrap().store.update(|state| {
        state.flights = vec![
            Flight {
                spans: vec![span],
                sending: true,
                doubts: 255
            };
            MAX_FLIGHT_SPANS
        ];
        state.last_error = Some(note.clone());
        for (owner, bytes) in [
            (Owner::Announced, 2),
            (Owner::Bookmarks, 1025),
            (Owner::BookmarkFile, 20),
            (Owner::Timetable, 800),
            (Owner::Order, 256),
            // A source of `copy_to` has no flights, which leaves room for its offer and backlogs.
            (Owner::Move, 80),
            (Owner::Dedup, 256),
            (Owner::Rate, 256),
            (Owner::Resolved, 256),
        ] {
            state.set_record(owner, Some(vec![0; bytes]));
        }
        state.lane_mut(Lane::Bookmarks).epoch = 1;
    });
    let mut state = state.unwrap();
    AlertKind::ALL
        .into_iter()
        .for_each(|kind| state.raise(kind, || note.clone()));
    let encoded = encode_state(&state).len();
    // A removal is a span and two more offsets. No more than 160 other numbers can grow, by eight bytes each.
    assert!(
        encoded + MAX_REMOVALS * 30 + 160 * 8 <= 64 * 488,
        "{encoded}"
    );
}

#[test]
fn a_later_version_is_refused_and_nothing_is_changed() {
    // The first run leaves the file that says when a forwarder last looked.
    let sound = spool_after(&[Op::DRAIN, Op::Enqueue(vec![1, 2])]);
    for (path, block, version_at) in [(STATE, 512, 4), (SEGMENT, 32, 8)] {
        let mut bytes = sound.files()[path].to_vec();
        bytes[version_at] = 4;
        let crc = crc32fast::hash(&bytes[..block - 4]);
        bytes[block - 4..block].copy_from_slice(&crc.to_le_bytes());
        let sim = sound.tampered(path, Some(bytes));
        let before = sim.files();
        for op in [
            Op::Enqueue(vec![3]),
            Op::DRAIN,
            Op::Hold(vec![1]),
            Op::Repair,
        ] {
            assert!(
                op.run(&sim)
                    .0
                    .unwrap_err()
                    .message
                    .contains("format version 4"),
                "{path} {op:?}"
            );
        }
        assert!(View::of(&sim).unwrap_err().contains("format version 4"));
        assert!(sim.files() == before, "{path}");
    }
}

#[test]
fn a_segment_stored_as_a_payload_stays_a_payload() {
    let inner = spool_after(&[Op::Enqueue(vec![1, 2, 3])]);
    let mut frames = Frames::default();
    frames.push(
        0,
        &Meta::new(Format::Raw, Default::default()),
        &inner.files()[SEGMENT],
    );
    open(&inner)
        .unwrap()
        .accept(&mut [NewEvents {
            frames: &mut frames,
            source: None,
            is_indivisible: true,
            obeys_mode: true,
        }])
        .unwrap();
    // With the outer frame's header broken, the search for the next one passes through frames of the same salt.
    let path = SEGMENT;
    let mut bytes = inner.files()[SEGMENT].to_vec();
    let outer = bytes.len() - frames.byte_len();
    bytes[outer + 5] ^= 1;
    let seen = View::of(&inner.tampered(path, Some(bytes))).unwrap();
    assert_eq!((seen.places.len(), seen.doubled.len()), (3, 0));
}
