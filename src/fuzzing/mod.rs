//! A harness for every parser, shared by the property tests and by the targets in `fuzz/`.
//!
//! A harness takes any bytes, and returns `Some` if its parser accepted them. It then uses what was parsed as
//! the broker would, and checks that it survives being written and read again. Where a checksum guards the
//! parser, the harness first makes that right, or nearly every input would end there.

mod encoding;
mod files;
mod native;
#[cfg(test)]
mod properties;
mod records;
mod remoting;
mod state;
mod texts;

/// One parser.
pub struct Target {
    /// That of its file in `fuzz/fuzz_targets`.
    pub name: &'static str,
    /// Panics if the parser has a fault that this input shows.
    pub harness: fn(&[u8]) -> Option<()>,
    /// Inputs that it accepts, for mutations to start from.
    pub examples: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($module:ident::{$($name:ident: $examples:expr,)*})*) => {
        /// Every parser.
        pub const TARGETS: &[Target] =
            &[$($(Target { name: stringify!($name), harness: $module::$name, examples: $examples },)*)*];

        #[cfg(test)]
        mod survives_mutations {
            $($(#[test]
            fn $name() {
                super::properties::check(super::target(stringify!($name)));
            })*)*
        }
    };
}

targets! {
    native::{
        request: native::requests,
        reply: native::replies,
        batch: native::batches,
    }
    texts::{
        tag_filter: texts::tag_filters,
        sql_filter: texts::sql_filters,
        identifier: texts::identifiers,
    }
    remoting::{
        json_header: remoting::json_headers,
        binary_header: remoting::binary_headers,
        batch_body: remoting::batch_bodies,
        stored_message: remoting::stored_messages,
        message_properties: remoting::property_texts,
        heartbeat: remoting::heartbeats,
        route: remoting::routes,
        registration: remoting::registrations,
    }
    records::{
        record: records::records,
        frame_header: records::frame_headers,
        index_page: records::index_pages,
    }
    files::{
        segment_header: files::segment_headers,
        checkpoint: files::checkpoints,
        snapshot: files::snapshots,
        thin_file: files::thin_files,
    }
    state::{
        saved_state: state::saved_states,
    }
}

/// The target of that name, which must exist.
pub fn target(name: &str) -> &'static Target {
    TARGETS.iter().find(|target| target.name == name).expect("it is listed")
}

/// The most that a harness may have allocated at once. A few bytes can stand for a struct or a block, so the
/// factor is large; a length that was believed unchecked is larger still.
pub fn allocation_limit(input: &[u8]) -> u64 {
    (1 << 20) + 512 * input.len() as u64
}
