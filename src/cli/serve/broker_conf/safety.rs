//! The keys that ask for safety which ringmq does not give. Starting without it would betray the operator.

use super::entries::{Entries, Entry};
use crate::cli::serve::values::Switch;
use crate::wire::remoting::routes::perm;
use anyhow::{Result, ensure};

const ACCESS: &str = "access control";
const TLS: &str = "TLS";
const REPLICATION: &str = "replication";

/// Which values of a key ask for nothing.
enum Harmless {
    False,
    /// These words, in any letter case.
    Words(&'static [&'static str]),
    Number(fn(i64) -> bool),
}

const KEYS: [(&str, Harmless, &str); 18] = [
    ("aclEnable", Harmless::False, ACCESS),
    ("authenticationEnabled", Harmless::False, ACCESS),
    ("authorizationEnabled", Harmless::False, ACCESS),
    ("useTLS", Harmless::False, TLS),
    ("tls.enable", Harmless::False, TLS),
    ("tls.server.authClient", Harmless::False, TLS),
    ("tls.server.mode", Harmless::Words(&["disabled", "permissive"]), TLS),
    ("tls.server.need.client.auth", Harmless::Words(&["none", "optional"]), TLS),
    // RocketMQ's default, which a broker with no slaves has too.
    ("brokerRole", Harmless::Words(&["ASYNC_MASTER"]), REPLICATION),
    ("brokerId", Harmless::Number(|id| id == 0), REPLICATION),
    ("enableDLegerCommitLog", Harmless::False, REPLICATION),
    ("enableControllerMode", Harmless::False, REPLICATION),
    ("enableSlaveActingMaster", Harmless::False, REPLICATION),
    ("allAckInSyncStateSet", Harmless::False, REPLICATION),
    ("totalReplicas", Harmless::Number(|copies| copies <= 1), REPLICATION),
    ("inSyncReplicas", Harmless::Number(|copies| copies <= 1), REPLICATION),
    ("minInSyncReplicas", Harmless::Number(|copies| copies <= 1), REPLICATION),
    ("brokerPermission", Harmless::Number(is_open), "a broker that starts closed to sends or reads"),
];

fn is_open(permission: i64) -> bool {
    let both = i64::from(perm::READ | perm::WRITE);
    permission & both == both
}

impl Harmless {
    fn covers(&self, entry: &Entry) -> Result<bool> {
        Ok(match self {
            Self::False => !entry.parse::<Switch>()?.0,
            Self::Words(words) => words.iter().any(|word| word.eq_ignore_ascii_case(&entry.value)),
            Self::Number(is_harmless) => {
                is_harmless(entry.read(|value| value.parse().map_err(|_| "it is not a whole number"))?)
            }
        })
    }
}

/// Refuses, naming them all, the entries that ask for something. Returns the keys of those that do not.
pub fn check(entries: &mut Entries) -> Result<Vec<String>> {
    let (mut idle, mut refused) = (Vec::new(), Vec::new());
    for (key, harmless, asked) in &KEYS {
        match entries.take(key) {
            Some(entry) if !harmless.covers(&entry)? => refused.push(format!("{entry} asks for {asked}")),
            Some(_) => idle.push(key.to_string()),
            None => {}
        }
    }
    let refused = refused.join(", and ");
    ensure!(
        refused.is_empty(),
        "{refused}, which ringmq does not give; to run without, remove what asks for it"
    );
    Ok(idle)
}
