//! Who is who: the ids, the resume keys, and how much of the coordinator each token takes.

use foldhash::HashMap;

use crate::ids::AppId;
use crate::options::Options;
use crate::reasons::Refusal;
use crate::registration::Registration;

#[derive(Clone, Copy, Debug, Default)]
struct TokenUse {
    /// Its tickets count too.
    applications: u32,
    /// Of what its drivers have reported.
    bytes: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Directory {
    last_id: AppId,
    by_resume_key: HashMap<String, AppId>,
    by_token: HashMap<String, TokenUse>,
}

impl Directory {
    pub fn find(&self, resume_key: &str) -> Option<AppId> {
        self.by_resume_key.get(resume_key).copied()
    }

    pub fn reserve_ids_until(&mut self, last: AppId) {
        self.last_id = self.last_id.max(last);
    }

    /// The id for a newcomer, unless its token has too many.
    pub fn next_id(&self, who: &Registration, options: &Options) -> Result<AppId, Refusal> {
        let limit = options.applications_per_token;
        if self.by_token.get(&who.token).is_some_and(|used| used.applications >= limit) {
            return Err(Refusal::TooManyForToken(limit));
        }
        Ok(AppId(self.last_id.0 + 1))
    }

    pub fn add(&mut self, id: AppId, who: &Registration) {
        self.reserve_ids_until(id);
        self.by_resume_key.insert(who.resume_key.clone(), id);
        self.by_token.entry(who.token.clone()).or_default().applications += 1;
    }

    pub fn remove(&mut self, who: &Registration, bytes: usize) {
        self.recount(&who.token, bytes, 0);
        self.by_resume_key.remove(&who.resume_key);
        if let Some(used) = self.by_token.remove(&who.token).filter(|used| used.applications > 1) {
            self.by_token.insert(who.token.clone(), TokenUse { applications: used.applications - 1, ..used });
        }
    }

    /// One of the token's applications has come to take `after` bytes. Returns how many they take together.
    pub fn recount(&mut self, token: &str, before: usize, after: usize) -> usize {
        let Some(used) = self.by_token.get_mut(token) else { return after };
        used.bytes = used.bytes.saturating_sub(before) + after;
        used.bytes
    }
}
