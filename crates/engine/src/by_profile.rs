//! A map for what an application keeps for each of its resource profiles.

use crate::ids::ProfileId;

/// A sorted list. Nearly every application has one profile, for which a `BTreeMap` would allocate eleven values.
#[derive(Clone, Debug)]
pub struct ByProfile<T>(Vec<(ProfileId, T)>);

impl<T> Default for ByProfile<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> ByProfile<T> {
    fn position(&self, profile: ProfileId) -> Result<usize, usize> {
        self.0.binary_search_by_key(&profile, |entry| entry.0)
    }

    pub fn get(&self, profile: ProfileId) -> Option<&T> {
        Some(&self.0[self.position(profile).ok()?].1)
    }

    pub fn get_mut(&mut self, profile: ProfileId) -> Option<&mut T> {
        let at = self.position(profile).ok()?;
        Some(&mut self.0[at].1)
    }

    pub fn get_or_insert_with(&mut self, profile: ProfileId, new: impl FnOnce() -> T) -> &mut T {
        let at = self.position(profile).unwrap_or_else(|at| {
            self.0.reserve_exact(1);
            self.0.insert(at, (profile, new()));
            at
        });
        &mut self.0[at].1
    }

    pub fn get_or_default(&mut self, profile: ProfileId) -> &mut T
    where
        T: Default,
    {
        self.get_or_insert_with(profile, T::default)
    }

    /// For a loop that changes its owner on the way.
    pub fn profile_at(&self, at: usize) -> ProfileId {
        self.0.get(at).map_or(ProfileId::DEFAULT, |entry| entry.0)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (ProfileId, &T)> {
        self.0.iter().map(|(profile, value)| (*profile, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (ProfileId, &mut T)> {
        self.0.iter_mut().map(|(profile, value)| (*profile, value))
    }
}
