//! Sends the calls that arrive while a request is in flight as one request.

use std::collections::VecDeque;

use tokio::sync::{Mutex as AsyncMutex, oneshot};

use crate::model::error::{Error, Result};
use crate::os::sync::Mutex;

/// Keeps a request short: it locks a row for each call, and delays releases on a slow link.
const MAX_CALLS_PER_REQUEST: usize = 128;

/// Combines calls with an argument `A` and a result `R`. One of the callers sends each request.
pub(super) struct Combiner<A, R> {
    queued_calls: Mutex<VecDeque<(A, oneshot::Sender<Result<R>>)>>,
    sender_lock: AsyncMutex<()>,
}

impl<A, R> Default for Combiner<A, R> {
    fn default() -> Self {
        Self { queued_calls: Mutex::default(), sender_lock: AsyncMutex::default() }
    }
}

impl<A, R> Combiner<A, R> {
    /// `send` returns one result for each argument, in order. A call that is cancelled while it is
    /// queued is never sent.
    pub async fn run_call<F: Future<Output = Result<Vec<R>>>>(
        &self,
        argument: A,
        send: impl Fn(Vec<A>) -> F,
    ) -> Result<R> {
        let (sender, mut receiver) = oneshot::channel();
        self.queued_calls.lock().push_back((argument, sender));
        loop {
            let _guard = tokio::select! {
                biased;
                result = &mut receiver => return result.unwrap_or_else(|_| {
                    Err(Error::unavailable("the call that sent this request was cancelled"))
                }),
                guard = self.sender_lock.lock() => guard,
            };
            let (arguments, senders) = self.take_calls();
            match send(arguments).await {
                Ok(results) => senders.into_iter().zip(results).for_each(|(sender, result)| {
                    let _ = sender.send(Ok(result));
                }),
                Err(error) => senders.into_iter().for_each(|sender| {
                    let _ = sender.send(Err(error.clone()));
                }),
            }
        }
    }

    fn take_calls(&self) -> (Vec<A>, Vec<oneshot::Sender<Result<R>>>) {
        let mut queued_calls = self.queued_calls.lock();
        std::iter::from_fn(|| queued_calls.pop_front())
            .filter(|(_, sender)| !sender.is_closed())
            .take(MAX_CALLS_PER_REQUEST)
            .unzip()
    }
}

#[tokio::test]
async fn cancelling_the_sender_fails_its_request_retryably_and_no_later_call() {
    use futures_util::FutureExt;

    let (combiner, sent) = (Combiner::<u32, u32>::default(), Mutex::<Vec<Vec<u32>>>::default());
    let (is_open, sent) = (&tokio::sync::watch::Sender::new(false), &sent);
    let send = |arguments: Vec<u32>| async move {
        sent.lock().push(arguments.clone());
        is_open.subscribe().wait_for(|is_open| *is_open).await.unwrap();
        Ok(arguments)
    };
    let start_call = |argument| {
        let mut call = Box::pin(combiner.run_call(argument, send));
        assert!((&mut call).now_or_never().is_none());
        call
    };
    let [first, mut sender, combined, cancelled] = [1, 2, 3, 4].map(start_call);
    drop((cancelled, first));
    assert!((&mut sender).now_or_never().is_none());
    let later = start_call(5);

    drop(sender);
    is_open.send_replace(true);
    assert!(combined.await.unwrap_err().is_retryable());
    assert_eq!(later.await, Ok(5));
    assert_eq!(*sent.lock(), [vec![1], vec![2, 3], vec![5]]);
}
