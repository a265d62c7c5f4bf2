//! Adding up the time of an application's executors, and recording it now and then.

use super::{Application, Context, Link, Pool};
use crate::ids::{AppId, ProfileId};
use crate::output::Record;
use crate::time::{Millis, Time};
use crate::usage::{Activity, ByActivity, PERIOD, Reading, Usage};

// After a crash, the time since the last record is filled in from that record's counts. So a change in the number
// of executors is recorded soon, and a change in what they do is not urgent.
const RECORD_HEADCOUNT_WITHIN: Millis = Millis::from_secs(1);
const RECORD_ACTIVITY_WITHIN: Millis = Millis::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Meter {
    reading: Reading,
    millis: ByActivity<u64>,
    borrowed_millis: f64,
    avoidable_millis: u64,
    /// The tenant's [`Context::borrowed_time`] at the reading.
    pub(super) borrowed_time: Option<f64>,
    due: Option<Time>,
}

impl Meter {
    pub fn resumed(reading: Reading) -> Self {
        Self { reading, ..Self::default() }
    }

    pub fn deadline(&self) -> Time {
        self.due.unwrap_or(Time::NEVER)
    }

    fn total(&self) -> u32 {
        self.reading.executors.0.iter().sum()
    }

    fn period_end(&self) -> Time {
        Time(self.reading.at.0 - self.reading.at.0 % PERIOD.0) + PERIOD
    }

    fn advance(&mut self, to: Time, borrowed_fraction: f64) {
        let passed = (to - self.reading.at).0;
        for (millis, count) in self.millis.0.iter_mut().zip(self.reading.executors.0) {
            *millis += u64::from(count) * passed;
        }
        self.borrowed_millis += f64::from(self.total()) * passed as f64 * borrowed_fraction;
        self.avoidable_millis += u64::from(self.reading.avoidable) * passed;
        self.reading.at = to;
    }

    fn set(&mut self, now: Time, executors: ByActivity<u32>, avoidable: u32) {
        let registered = |counts: ByActivity<u32>| {
            (counts.0[1..5].iter().sum::<u32>(), counts[Activity::Starting], counts[Activity::Leaving])
        };
        self.reading.at = now;
        let before = std::mem::replace(&mut self.reading.executors, executors);
        if std::mem::replace(&mut self.reading.avoidable, avoidable) != avoidable || before != executors {
            let within = if registered(before) == registered(executors) {
                RECORD_ACTIVITY_WITHIN
            } else {
                RECORD_HEADCOUNT_WITHIN
            };
            self.due = Some(self.deadline().min(now + within));
        }
    }
}

impl Application {
    /// Brings the meters up to the present. Call it before anything changes.
    pub fn advance_meters(&mut self, cx: &mut Context) {
        let now = cx.now;
        for (&profile, pool) in self.pools.iter_mut().filter(|(_, pool)| pool.meter.reading.at < now) {
            let meter = &mut pool.meter;
            let borrowed =
                meter.borrowed_time.replace(cx.borrowed_time).map(|before| cx.borrowed_time - before);
            let fraction = borrowed
                .map_or(cx.borrowed_fraction, |time| time / (cx.now - meter.reading.at).0 as f64)
                .clamp(0.0, 1.0);
            while pool.meter.period_end() <= cx.now && (pool.meter.total() > 0 || pool.meter.due.is_some()) {
                let period = Time(pool.meter.period_end().0 - PERIOD.0);
                pool.meter.advance(pool.meter.period_end(), fraction);
                record(cx, self.id, profile, pool, period);
            }
            pool.meter.advance(cx.now, fraction);
        }
    }

    /// Tells the meters what there is from now on.
    pub fn read_meters(&mut self, now: Time) {
        let mut next = self.pools.keys().next().copied().filter(|_| self.ticket.is_none());
        while let Some((&profile, pool)) = next.and_then(|from| self.pools.range(from..).next()) {
            next = profile.0.checked_add(1).map(ProfileId);
            let executors = self.activities(profile, pool);
            let avoidable = self.avoidable(profile, pool);
            // Until its driver is back, the same goes for this as for what its executors do.
            let avoidable =
                if self.recovered { avoidable.min(pool.meter.reading.avoidable) } else { avoidable };
            if let Some(meter) = self.pools.get_mut(&profile).map(|pool| &mut pool.meter) {
                meter.set(now, executors, avoidable);
            }
        }
    }

    fn activities(&self, profile: ProfileId, pool: &Pool) -> ByActivity<u32> {
        let count = self.model.executors.count(profile);
        let mut known = match self.link {
            Link::Ended => ByActivity::default(),
            // Until its driver says otherwise, it does what it last did.
            _ if self.recovered => pool.meter.reading.executors,
            _ => count.activities,
        };
        if !self.recovered && self.link != Link::Ended {
            known[Activity::Starting] = self.granted(profile, pool).saturating_sub(count.active);
        }
        let mut left = self.charged(profile, pool);
        for activity in
            [Activity::Busy, Activity::HoldsCache, Activity::HoldsShuffle, Activity::Idle, Activity::Starting]
        {
            known[activity] = known[activity].min(left);
            left -= known[activity];
        }
        known[Activity::Leaving] = left;
        known
    }

    /// Records the meters that are due by `by`.
    pub fn record_meters(&mut self, cx: &mut Context, by: Time) {
        for (&profile, pool) in
            self.pools.iter_mut().filter(|(_, pool)| pool.meter.due.is_some_and(|due| due <= by))
        {
            record(cx, self.id, profile, pool, Time(pool.meter.period_end().0 - PERIOD.0));
        }
    }
}

fn record(cx: &mut Context, app: AppId, profile: ProfileId, pool: &mut Pool, period: Time) {
    let meter = &mut pool.meter;
    let (millis, borrowed) = (std::mem::take(&mut meter.millis), std::mem::take(&mut meter.borrowed_millis));
    meter.due = (meter.total() > 0).then(|| cx.now + PERIOD);
    let (shape, reading) = (pool.shape.clone(), Reading { borrowed: cx.borrowed_fraction, ..meter.reading });
    cx.record(Record::Used(Box::new(Usage {
        app,
        profile,
        shape,
        period,
        millis,
        borrowed_millis: borrowed as u64,
        avoidable_millis: std::mem::take(&mut meter.avoidable_millis),
        reading,
    })));
}
