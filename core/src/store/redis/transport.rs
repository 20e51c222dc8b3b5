//! Pipelines commands on one stream, and matches the replies to them.
//!
//! A sender writes to the socket itself, and one timer serves all requests. The `redis` crate's
//! connection passes each request through a channel and another task, which a lone caller waits for.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use redis::{Arg, Cmd, Pipeline, PushInfo, PushKind, Value};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep};

use super::resp::{FrameScanner, decode_frame};
use crate::os::clock::BootInstant;
use crate::os::sync::Mutex;

/// The size to which both buffers return after a large message.
const BUFFER_BYTES: usize = 16 * 1024;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// Why a transport is closed.
#[derive(Clone)]
pub(super) enum CloseReason {
    /// A request had no reply by its deadline.
    Timeout,
    Io(Arc<io::Error>),
    ClosedLocally,
}

pub(super) struct Transport(Mutex<Result<OpenState, CloseReason>>);

struct OpenState {
    stream: Box<dyn Stream>,
    write_buffer: Vec<u8>,
    written_length: usize,
    write_error: Option<Arc<io::Error>>,
    /// In sending order, which is also the order of their deadlines.
    requests: VecDeque<PendingRequest>,
    /// The deadline for which the driver's timer is set, or `MAX`.
    timer_deadline: BootInstant,
    driver_waker: Option<Waker>,
}

struct PendingRequest {
    replies: Vec<Value>,
    /// One element for each command.
    is_script: Vec<bool>,
    deadline: BootInstant,
    sender: oneshot::Sender<Vec<Value>>,
}

impl Transport {
    /// Returns the transport and its driver, which must be spawned. Dropping the driver closes the
    /// transport.
    pub fn new(
        stream: Box<dyn Stream>,
        push_sender: UnboundedSender<PushInfo>,
    ) -> (Arc<Self>, impl Future<Output = ()>) {
        let transport = Arc::new(Self(Mutex::new(Ok(OpenState {
            stream,
            write_buffer: Vec::new(),
            written_length: 0,
            write_error: None,
            requests: VecDeque::new(),
            timer_deadline: BootInstant::MAX,
            driver_waker: None,
        }))));
        let mut driver = Driver {
            transport: transport.clone(),
            push_sender,
            read_buffer: vec![0; BUFFER_BYTES],
            read_length: 0,
            scanner: FrameScanner::new(),
        };
        (transport, async move {
            let mut timer = pin!(sleep(Duration::ZERO));
            let reason = poll_fn(|context| driver.poll_until_closed(context, timer.as_mut())).await;
            driver.transport.close_with_reason(reason);
        })
    }

    /// Sends `commands` at once. The receiver gets one reply for each, and fails if the transport
    /// closes first. The transport closes if the replies are incomplete at `deadline`.
    pub fn send_commands(
        &self,
        commands: &Pipeline,
        deadline: BootInstant,
    ) -> oneshot::Receiver<Vec<Value>> {
        let (sender, receiver) = oneshot::channel();
        let command_count = commands.len();
        let mut state = self.0.lock();
        let Ok(state) = &mut *state else { return receiver };
        if command_count == 0 {
            let _ = sender.send(Vec::new());
            return receiver;
        }
        commands.cmd_iter().for_each(|it| it.write_packed_command(&mut state.write_buffer));
        let replies = Vec::with_capacity(command_count);
        let is_script = commands.cmd_iter().map(is_script_call).collect();
        state.requests.push_back(PendingRequest { replies, is_script, deadline, sender });
        // The driver continues an incomplete write with its own waker, and closes after an error.
        let write_result = state.poll_write(&mut Context::from_waker(Waker::noop()));
        if !matches!(write_result, Poll::Ready(Ok(()))) || deadline < state.timer_deadline {
            state.driver_waker.take().into_iter().for_each(Waker::wake);
        }
        receiver
    }

    /// Returns `ClosedLocally` for an open transport.
    pub fn get_close_reason(&self) -> CloseReason {
        self.0.lock().as_ref().err().cloned().unwrap_or(CloseReason::ClosedLocally)
    }

    /// Nothing is written to the stream afterwards.
    pub fn close(&self) {
        self.close_with_reason(CloseReason::ClosedLocally);
    }

    fn close_with_reason(&self, reason: CloseReason) {
        let mut state = self.0.lock();
        let open_state = state.is_ok().then(|| std::mem::replace(&mut *state, Err(reason)));
        drop(state);
        if let Some(Ok(OpenState { driver_waker: Some(waker), .. })) = open_state {
            waker.wake();
        }
    }
}

impl OpenState {
    /// The first error is final. A TLS stream keeps the bytes of a failed write, so a retry would
    /// send those commands twice, and their replies would go to later requests.
    fn poll_write(&mut self, context: &mut Context) -> Poll<Result<(), Arc<io::Error>>> {
        if self.write_error.is_none() {
            self.write_error = ready!(self.poll_flush_buffer(context)).err().map(Arc::new);
        }
        Poll::Ready(self.write_error.clone().map_or(Ok(()), Err))
    }

    /// `write_buffer` is empty only once its bytes are written and flushed.
    fn poll_flush_buffer(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        if self.write_buffer.is_empty() {
            return Poll::Ready(Ok(()));
        }
        while self.written_length < self.write_buffer.len() {
            let unwritten = &self.write_buffer[self.written_length..];
            match ready!(Pin::new(&mut self.stream).poll_write(context, unwritten))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => self.written_length += length,
            }
        }
        ready!(Pin::new(&mut self.stream).poll_flush(context))?;
        self.written_length = 0;
        self.write_buffer.clear();
        self.write_buffer.shrink_to(BUFFER_BYTES);
        Poll::Ready(Ok(()))
    }

    fn add_reply(&mut self, reply: Value) -> io::Result<()> {
        let Some(request) = self.requests.front_mut() else {
            let message = "the server sent a reply to no request";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        };
        // No script returns a string. Valkey 9 can send a part of a push message first, if the
        // script publishes to its own connection. Later replies would then go to the wrong requests.
        if request.is_script[request.replies.len()] && matches!(reply, Value::BulkString(_)) {
            let message = "the server sent a part of a push message in place of a script's reply";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        request.replies.push(reply);
        let is_complete = request.replies.len() == request.is_script.len();
        if let Some(request) = is_complete.then(|| self.requests.pop_front()).flatten() {
            let _ = request.sender.send(request.replies);
        }
        Ok(())
    }

    /// Is ready once the oldest request is past its deadline. The timer is not reset for each
    /// reply, so a busy connection sets it once in each timeout.
    fn poll_deadline(&mut self, context: &mut Context, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        loop {
            let deadline = self.requests.front().map_or(BootInstant::MAX, |it| it.deadline);
            if deadline < self.timer_deadline {
                self.timer_deadline = deadline;
                timer.as_mut().reset(Instant::now() + (deadline - BootInstant::now()));
            } else if self.timer_deadline == BootInstant::MAX {
                return Poll::Pending;
            }
            ready!(timer.as_mut().poll(context));
            if deadline <= BootInstant::now() {
                return Poll::Ready(());
            }
            self.timer_deadline = BootInstant::MAX;
        }
    }
}

fn is_script_call(command: &Cmd) -> bool {
    matches!(command.args_iter().next(), Some(Arg::Simple(name)) if name.starts_with(b"EVAL"))
}

struct Driver {
    transport: Arc<Transport>,
    push_sender: UnboundedSender<PushInfo>,
    read_buffer: Vec<u8>,
    /// The length of the incomplete frame at the start of `read_buffer`.
    read_length: usize,
    scanner: FrameScanner,
}

impl Driver {
    fn poll_until_closed(
        &mut self,
        context: &mut Context,
        timer: Pin<&mut Sleep>,
    ) -> Poll<CloseReason> {
        let transport = self.transport.clone();
        let mut state = transport.0.lock();
        let Ok(state) = &mut *state else { return Poll::Ready(CloseReason::ClosedLocally) };
        if !state.driver_waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            state.driver_waker = Some(context.waker().clone());
        }
        // Reading is first: a server that rejects a client sends its reason, and then closes.
        let read_result = self.read_available(state, context).map_err(Arc::new);
        let result = read_result.and_then(|()| match state.poll_write(context) {
            Poll::Ready(result) => result,
            Poll::Pending => Ok(()),
        });
        match result {
            Ok(()) => state.poll_deadline(context, timer).map(|()| CloseReason::Timeout),
            Err(error) => Poll::Ready(CloseReason::Io(error)),
        }
    }

    /// Reads and dispatches frames until the stream would block.
    fn read_available(&mut self, state: &mut OpenState, context: &mut Context) -> io::Result<()> {
        loop {
            let mut unfilled = ReadBuf::new(&mut self.read_buffer[self.read_length..]);
            if Pin::new(&mut state.stream).poll_read(context, &mut unfilled)?.is_pending() {
                return Ok(());
            }
            if unfilled.filled().is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let (mut start, end) = (0, self.read_length + unfilled.filled().len());
            while let Some(length) =
                self.scanner.find_frame_length(&self.read_buffer[start..end])?
            {
                self.dispatch_value(
                    state,
                    decode_frame(&self.read_buffer[start..start + length])?,
                )?;
                start += length;
            }
            self.read_length = end - start;
            if start > 0 {
                self.read_buffer.copy_within(start..end, 0);
            }
            if self.read_length == self.read_buffer.len() {
                self.read_buffer.resize(2 * self.read_length, 0);
            } else if self.read_length == 0 && self.read_buffer.len() > BUFFER_BYTES {
                self.read_buffer = vec![0; BUFFER_BYTES];
            }
        }
    }

    fn dispatch_value(&self, state: &mut OpenState, value: Value) -> io::Result<()> {
        use PushKind::{SSubscribe, Subscribe, Unsubscribe};
        match value {
            // These pushes are the only replies to their commands. No `SUNSUBSCRIBE` is ever sent.
            Value::Push { kind, data } if !matches!(kind, Subscribe | SSubscribe | Unsubscribe) => {
                let _ = self.push_sender.send(PushInfo { kind, data });
                Ok(())
            }
            reply => state.add_reply(reply),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.transport.close();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    /// Fails its first write, and panics on a second one.
    struct FailingStream {
        has_failed: bool,
    }

    impl AsyncWrite for FailingStream {
        fn poll_write(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
            _: &[u8],
        ) -> Poll<io::Result<usize>> {
            assert!(!std::mem::replace(&mut self.has_failed, true), "a failed write was retried");
            Poll::Ready(Err(io::ErrorKind::OutOfMemory.into()))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    #[tokio::test]
    async fn a_write_error_closes_the_transport_without_another_write() {
        let (_server, reader) = tokio::io::duplex(1);
        let stream = tokio::io::join(reader, FailingStream { has_failed: false });
        let (push_sender, _push_receiver) = tokio::sync::mpsc::unbounded_channel();
        let (transport, driver) = Transport::new(Box::new(stream), push_sender);
        let receivers =
            [(); 2].map(|()| transport.send_commands(redis::pipe().cmd("PING"), BootInstant::MAX));
        assert!(driver.now_or_never().is_some());
        for receiver in receivers {
            assert!(receiver.await.is_err());
        }
        let CloseReason::Io(error) = transport.get_close_reason() else {
            panic!("expected `CloseReason::Io`");
        };
        assert_eq!(error.kind(), io::ErrorKind::OutOfMemory);
    }

    #[tokio::test]
    async fn a_torn_push_message_closes_the_transport_before_a_reply_is_misattributed() {
        let (mut server, stream) = tokio::io::duplex(1024);
        let (push_sender, _push_receiver) = tokio::sync::mpsc::unbounded_channel();
        let (transport, driver) = Transport::new(Box::new(stream), push_sender);
        let receivers = [(); 2]
            .map(|()| transport.send_commands(redis::pipe().cmd("EVALSHA"), BootInstant::MAX));
        let bytes = b"$7\r\npayload\r\n:0\r\n>3\r\n$7\r\nmessage\r\n$1\r\nc\r\n";
        tokio::io::AsyncWriteExt::write_all(&mut server, bytes).await.unwrap();
        assert!(driver.now_or_never().is_some());
        for receiver in receivers {
            assert!(receiver.await.is_err());
        }
    }
}
