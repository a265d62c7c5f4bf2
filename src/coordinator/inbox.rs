//! The coordinator's input queue, which shares its time fairly between tokens.
//!
//! Each token has a lane, and the service's own input has one. The next input always comes from the lane that has had
//! the least time (start-time fair queueing). So a token that is alone has all of the coordinator, and one that has
//! been quiet waits for at most one input of a busy one.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// The number of the lane that belongs to no token.
const SERVICE: usize = 0;
const INPUTS_PER_LANE: usize = 1024;
/// An input cannot be interrupted, and a first grant takes several turns and commits. So after an input that has taken
/// this long, its lane pauses for as long again if another token turns up or has just been heard, which lets that token
/// finish. A commit takes many turns too, and each would otherwise wait for a slow input.
const SLOW_INPUT: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// What an input costs at least, so that lanes take turns even if the clock has not moved.
const LEAST_COST: Duration = Duration::from_micros(1);

#[derive(Debug, thiserror::Error)]
#[error("the coordinator has stopped leading")]
pub struct Stopped;

pub struct Inbox<T> {
    state: Mutex<State<T>>,
    arrived: Notify,
    closed: CancellationToken,
}

/// Where one token's input waits.
#[derive(Clone)]
pub struct Lane {
    number: usize,
    places: Arc<Semaphore>,
}

struct LaneState<T> {
    lane: Lane,
    inputs: VecDeque<(T, OwnedSemaphorePermit)>,
    /// The time that it has had. A lane that was empty catches up to `State::served`, so none can save time up.
    served: Duration,
    paused_until: Option<Instant>,
    heard_at: Option<Instant>,
}

struct State<T> {
    by_token: HashMap<String, usize>,
    lanes: Vec<LaneState<T>>,
    /// The lanes that have input, or whose input is being handled, by `served`.
    active: BTreeSet<(Duration, usize)>,
    /// The most that any lane had been served when its turn came.
    served: Duration,
    /// The token's lane that last had a slow input, and until when it would pause.
    slow: Option<(usize, Instant)>,
    is_closed: bool,
}

impl<T> Inbox<T> {
    /// Also returns the lane for the service's own input.
    pub fn new() -> (Self, Lane) {
        let mut state = State {
            by_token: HashMap::new(),
            lanes: Vec::new(),
            active: BTreeSet::new(),
            served: Duration::ZERO,
            slow: None,
            is_closed: false,
        };
        let service = state.add_lane();
        (Self { state: Mutex::new(state), arrived: Notify::new(), closed: CancellationToken::new() }, service)
    }

    fn state(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lane(&self, token: &str) -> Lane {
        let mut state = self.state();
        if let Some(&number) = state.by_token.get(token) {
            return state.lanes[number].lane.clone();
        }
        let lane = state.add_lane();
        state.by_token.insert(token.to_owned(), lane.number);
        lane
    }

    /// Waits while the lane is full, which slows that lane's senders and nobody else.
    pub async fn send(&self, lane: &Lane, input: T) -> Result<(), Stopped> {
        let place = Arc::clone(&lane.places).acquire_owned().await.or(Err(Stopped))?;
        let was_idle = self.state().push(lane.number, input, place)?;
        if was_idle {
            self.arrived.notify_one();
        }
        Ok(())
    }

    /// Returns when [`Inbox::handle_next`] has something to do.
    pub async fn ready(&self) {
        loop {
            let next = self.state().next_lane(Instant::now());
            match next {
                Ok(_) => return,
                Err(Some(pause_ends)) => drop(timeout_at(pause_ends, self.arrived.notified()).await),
                Err(None) => self.arrived.notified().await,
            }
        }
    }

    /// Gives `handle` the input whose turn it is, charges its lane, and returns the charge. `None` if there is none.
    pub fn handle_next(&self, handle: impl FnOnce(T)) -> Option<Duration> {
        let start = Instant::now();
        let (lane, input) = self.state().pop(start)?;
        handle(input);
        let end = Instant::now();
        let cost = (end - start).max(LEAST_COST);
        self.state().charge(lane, cost, end);
        Some(cost)
    }

    /// Drops all input, and takes no more. It works from any thread, even while an input is being handled.
    pub fn close(&self) {
        let mut state = self.state();
        state.is_closed = true;
        state.active.clear();
        for lane in &mut state.lanes {
            lane.lane.places.close();
            lane.inputs.clear();
        }
        self.closed.cancel();
    }

    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }
}

impl<T> State<T> {
    fn add_lane(&mut self) -> Lane {
        let lane = Lane { number: self.lanes.len(), places: Arc::new(Semaphore::new(INPUTS_PER_LANE)) };
        let inputs = VecDeque::new();
        self.lanes.push(LaneState {
            lane: lane.clone(),
            inputs,
            served: self.served,
            paused_until: None,
            heard_at: None,
        });
        lane
    }

    /// Says whether the lane has just become active.
    fn push(&mut self, number: usize, input: T, place: OwnedSemaphorePermit) -> Result<bool, Stopped> {
        if self.is_closed {
            return Err(Stopped);
        }
        let lane = &mut self.lanes[number];
        lane.inputs.push_back((input, place));
        if self.active.contains(&(lane.served, number)) {
            return Ok(false);
        }
        lane.served = lane.served.max(self.served);
        Ok(self.active.insert((lane.served, number)))
    }

    /// The lane whose turn it is. If there is none, when the first pause ends.
    fn next_lane(&self, now: Instant) -> Result<usize, Option<Instant>> {
        let mut first_end = None;
        for &(_, number) in &self.active {
            match self.lanes[number].paused_until {
                Some(end) if end > now => first_end = Some(end.min(first_end.unwrap_or(end))),
                _ => return Ok(number),
            }
        }
        Err(first_end)
    }

    fn pop(&mut self, now: Instant) -> Option<(usize, T)> {
        let number = self.next_lane(now).ok()?;
        if let Some((slow, until)) = self.slow
            && number != slow
            && number != SERVICE
        {
            self.lanes[slow].paused_until = Some(until);
        }
        let lane = &mut self.lanes[number];
        self.served = self.served.max(lane.served);
        lane.inputs.pop_front().map(|(input, _place)| (number, input))
    }

    fn charge(&mut self, number: usize, cost: Duration, now: Instant) {
        let lane = &mut self.lanes[number];
        self.active.remove(&(lane.served, number));
        lane.served += cost;
        lane.heard_at = (number != SERVICE).then_some(now);
        if !lane.inputs.is_empty() {
            self.active.insert((lane.served, number));
        }
        if cost >= SLOW_INPUT && number != SERVICE {
            let until = now + cost.min(LONGEST_PAUSE);
            self.slow = Some((number, until));
            let others = self.lanes.iter().filter(|other| other.lane.number != number);
            if others.filter_map(|other| other.heard_at).any(|at| now < at + cost + LONGEST_PAUSE) {
                self.lanes[number].paused_until = Some(until);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each input is a name, and how many milliseconds it takes.
    type Work = (&'static str, u64);

    async fn send(inbox: &Inbox<Work>, work: Work, count: usize) {
        for _ in 0..count {
            inbox.send(&inbox.lane(work.0), work).await.unwrap();
        }
    }

    /// The names of the next inputs, with a dot for each millisecond in which there was none.
    fn serve(inbox: &Inbox<Work>, now: &mut Instant, turns: usize) -> String {
        let turn = |_| {
            let mut state = inbox.state();
            let Some((lane, (name, millis))) = state.pop(*now) else {
                *now += Duration::from_millis(1);
                return ".";
            };
            *now += Duration::from_millis(millis);
            state.charge(lane, Duration::from_millis(millis), *now);
            name
        };
        (0..turns).map(turn).collect()
    }

    #[tokio::test]
    async fn tokens_get_equal_time_and_cannot_save_it_up() {
        let (inbox, now) = (Inbox::new().0, &mut Instant::now());
        send(&inbox, ("b", 1), 1).await;
        send(&inbox, ("a", 3), 100).await;
        assert_eq!(serve(&inbox, now, 6), "baaaaa");
        send(&inbox, ("b", 1), 100).await;
        assert_eq!(serve(&inbox, now, 12), "bbbbabbbabbb");
    }

    #[tokio::test]
    async fn a_slow_lane_pauses_only_while_another_token_is_about() {
        let (inbox, now) = (Inbox::new().0, &mut Instant::now());
        send(&inbox, ("a", 10), 100).await;
        assert_eq!(serve(&inbox, now, 3), "aaa");
        send(&inbox, ("b", 1), 1).await;
        assert_eq!(serve(&inbox, now, 22), "b.........a..........a");
        *now += LONGEST_PAUSE;
        assert_eq!(serve(&inbox, now, 3), "aaa");
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_lane_holds_up_its_own_senders_until_the_inbox_closes() {
        let inbox = Inbox::new().0;
        send(&inbox, ("a", 1), INPUTS_PER_LANE).await;
        let lane = inbox.lane("a");
        let mut one_more = std::pin::pin!(inbox.send(&lane, ("a", 1)));
        assert!(tokio::time::timeout(Duration::from_secs(1), &mut one_more).await.is_err());
        send(&inbox, ("b", 1), 1).await;
        inbox.close();
        assert!(one_more.await.is_err());
    }
}
