//! Stamped messages, from producers to consumers that follow every queue.

use super::{Stage, producers};
use crate::load::admin::Queue;
use crate::load::crew::{Closing, Jobs, Measured};
use crate::load::follower::{Due, Ends, Follower};
use crate::load::producer::{Producer, Source};
use crate::load::target::Target;
use crate::load::verify::{self, Verifier};
use crate::load::{Error, Result, Settings, Verdict, lane::Lane, payload::Payload};
use crate::model::{self, ErrorCode, When, limits::CONNECTION_FETCHES_MAX};

impl Stage<'_> {
    pub(super) fn flow(
        &mut self,
        admin: &mut dyn Target,
        queues: &[Queue],
        when: When,
        due: Due,
    ) -> Result<Measured> {
        let payload = Payload::new(self.settings.size);
        let source = Source::Stamped(&payload);
        let mut producers = producers(self.settings, &source, &when, queues, admin)?;
        let (mut followers, closing) = followers(self.settings, &payload, due, queues, admin)?;
        let measured =
            self.measure(Jobs::paced(&mut producers).followed_by(&mut followers, closing), admin)?;
        self.findings.verification = Some(judge(followers.into_iter().map(|it| it.verifier), &producers));
        Ok(measured)
    }
}

/// Consumers of what `queues` did not hold yet, and what tells them where to stop.
pub fn followers<'a>(
    settings: &'a Settings,
    payload: &'a Payload,
    due: Due,
    queues: &'a [Queue],
    admin: &dyn Target,
) -> Result<(Vec<Follower<'a>>, Closing<'a>)> {
    let count =
        (settings.connections as usize).clamp(queues.len().div_ceil(CONNECTION_FETCHES_MAX), queues.len());
    let follower = |number| {
        Ok(Follower::new(admin.connect()?, payload, queues, (number..queues.len()).step_by(count), due))
    };
    let (followers, ends_wanted): (Vec<_>, Vec<_>) = (0..count).map(follower).collect::<Result<_>>()?;
    // Consumers stop at the broker's ends, not at the producers' counts: a double at the very end is
    // then seen, and a lost message is reported instead of awaited.
    let closing = Box::new(|admin: &mut dyn Target| {
        let ends: Ends = admin.queues(settings)?.into();
        if !ends.iter().map(Queue::id).eq(queues.iter().map(Queue::id)) {
            let message = "the run's topics were grown or replaced while it ran";
            return Err(Error::Broker(model::Error::new(ErrorCode::UnknownTopic, message)));
        }
        ends_wanted.into_iter().for_each(|follower| drop(follower.send(ends.clone())));
        Ok(())
    });
    Ok((followers, closing))
}

pub fn judge(verifiers: impl IntoIterator<Item = Verifier>, producers: &[Lane<Producer>]) -> Verdict {
    verify::judge(verifiers, producers.iter().flat_map(|lane| lane.role.sent()))
}
