//! Any stream, read and rewound in any way, against a model of what should be buffered_bytes.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use proptest::prelude::*;

use super::{Cursor, ReplayBuffer};
use crate::body::Body;

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Pending,
    Data(Bytes),
    Trailers,
    Fail,
    End,
}

/// The steps that the source has yet to take.
#[derive(Clone)]
struct Source {
    rest: Arc<Mutex<VecDeque<Step>>>,
    announces_end: bool,
}

impl http_body::Body for Source {
    type Data = Bytes;
    type Error = &'static str;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let step = self.rest.lock().pop_front();
        Poll::Ready(match step.expect("the source was polled after its end") {
            Step::Pending => return Poll::Pending,
            Step::Data(chunk) => Some(Ok(Frame::data(chunk))),
            Step::Trailers => Some(Ok(Frame::trailers(trailers()))),
            Step::Fail => Some(Err("broken")),
            Step::End => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.announces_end && *self.rest.lock() == [Step::End]
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(length(self.rest.lock().iter()) as u64)
    }
}

fn trailers() -> HeaderMap {
    HeaderMap::from_iter([(http::header::ETAG, 7.into())])
}

fn length<'a>(steps: impl IntoIterator<Item = &'a Step>) -> usize {
    let lengths = steps.into_iter().map(|step| match step {
        Step::Data(chunk) => chunk.len(),
        _ => 0,
    });
    lengths.sum()
}

/// Polls up to `polls` times, and returns every step but the pending ones.
fn read(cursor: &mut Cursor, polls: usize) -> Vec<Step> {
    let mut steps = Vec::new();
    for _ in 0..polls {
        if cursor.is_end_stream() && steps.last().is_none_or(|step| *step != Step::Trailers) {
            steps.push(Step::End);
            break;
        }
        let polled = Pin::new(&mut *cursor).poll_frame(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(frame) = polled else { continue };
        steps.push(match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(chunk))) => Step::Data(chunk),
            Some(Ok(Err(frame))) => {
                assert_eq!(frame.trailers_ref(), Some(&trailers()));
                Step::Trailers
            }
            Some(Err(_)) => Step::Fail,
            None => Step::End,
        });
        if !matches!(steps.last(), Some(Step::Data(_))) {
            break;
        }
    }
    steps
}

fn script() -> impl Strategy<Value = Vec<Step>> {
    let chunk =
        prop::collection::vec(any::<u8>(), 0..12).prop_map(|bytes| Step::Data(bytes.into()));
    let middle = prop::collection::vec(prop_oneof![3 => chunk, 1 => Just(Step::Pending)], 1..10);
    let last = prop::sample::select(vec![Step::End, Step::End, Step::Trailers, Step::Fail]);
    (middle, last).prop_map(|(middle, last)| [middle, vec![last]].concat())
}

const ALL: usize = 100;

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, ..crate::seeded() })]

    #[test]
    fn every_attempt_gets_the_same_frames_or_is_refused(
        script in script(),
        announces_end: bool,
        cap in 0..80usize,
        polls in prop::collection::vec(prop_oneof![Just(0), 1..10usize, Just(ALL)], 0..5),
    ) {
        let source = Source { rest: Arc::new(Mutex::new(script.clone().into())), announces_end };
        let whole: Vec<_> = script.iter().filter(|step| **step != Step::Pending).cloned().collect();
        // A lone chunk that is known to be the last was in memory anyway.
        let in_memory = announces_end && matches!(script[..], [.., Step::Data(_), Step::End]) && whole.len() == 2;
        let buffer = ReplayBuffer::new(Body::new(source.clone())).share(cap);

        for polls in polls.into_iter().chain([ALL]) {
            let (mut cursor, _) = buffer.cursor();
            let mut got = read(&mut cursor, polls);
            prop_assert!(whole.starts_with(&got), "{got:?}");
            prop_assert!(polls < ALL || got == whole, "{got:?}");
            prop_assert_eq!(cursor.size_hint().exact(), Some((length(&whole) - length(&got)) as u64));

            let taken = &script[..script.len() - source.rest.lock().len()];
            let replayable = !taken.contains(&Step::Fail) && (length(taken) <= cap || in_memory);
            prop_assert_eq!(buffer.rewind(), replayable);

            // An attempt that is cut off fails, and never passes a part off as the whole.
            let cut_off = replayable && !buffer.is_complete();
            if matches!(got.last(), None | Some(Step::Data(_))) {
                let rest = read(&mut cursor, ALL);
                if cut_off {
                    prop_assert_eq!(rest, [Step::Fail]);
                } else {
                    got.extend(rest);
                    prop_assert_eq!(&got, &whole);
                }
            }
            if !replayable {
                break;
            }
        }
    }
}
