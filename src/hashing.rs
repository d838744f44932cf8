//! Hash tables. Their keys come from clients, so they are seeded at random; but not in unit tests, where a seed
//! must replay a simulation exactly.

#[cfg(not(test))]
type Seeds = foldhash::fast::RandomState;
#[cfg(test)]
type Seeds = foldhash::fast::FixedState;

pub type HashMap<K, V> = std::collections::HashMap<K, V, Seeds>;
pub type HashSet<T> = std::collections::HashSet<T, Seeds>;
