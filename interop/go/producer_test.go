package interop

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSyncSendKeepsEveryField(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	order := message(topic, "zwei Äpfel").WithTag("paid").WithKeys([]string{"order-1"})
	order.WithProperty("region", "eu")
	sent := send(t, newProducer(t), order)

	got := listen(t, topic).await(t, "zwei Äpfel")[0]
	assert.Equal(t, topic, got.Topic)
	assert.Equal(t, "paid", got.GetTags())
	assert.Equal(t, "order-1", strings.TrimSpace(got.GetKeys()))
	assert.Equal(t, "eu", got.GetProperty("region"))
	assert.Equal(t, sent.MsgID, got.MsgId)
	assert.Equal(t, sent.OffsetMsgID, got.OffsetMsgId)
	assert.Equal(t, brokerAddress, got.StoreHost)
}

func TestAsyncOneWayBatchAndCompressedSends(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 2)
	p := newProducer(t)
	large := strings.Repeat("large ", 2000)
	send(t, p, message(topic, large))
	send(t, p, message(topic, "head"), message(topic, "tail"))
	require.NoError(t, p.SendOneWay(t.Context(), message(topic, "one-way")))
	confirmed := make(chan error, 1)
	confirm := func(_ context.Context, _ *primitive.SendResult, err error) { confirmed <- err }
	require.NoError(t, p.SendAsync(t.Context(), confirm, message(topic, "async")))
	require.NoError(t, <-confirmed)

	ids := map[string]bool{}
	for _, got := range listen(t, topic).await(t, large, "head", "tail", "one-way", "async") {
		ids[got.MsgId] = true
	}
	assert.Len(t, ids, 5)
}

func TestTopicIsCreatedByASendAndDeleted(t *testing.T) {
	t.Parallel()
	topic := name(t, "topic")
	awaitQueues(t, "TBW102")
	send(t, newProducer(t), message(topic, "first"))
	assert.Len(t, awaitQueues(t, topic), 4)
	listed, err := adminClient.FetchAllTopicList(t.Context())
	require.NoError(t, err)
	assert.Contains(t, listed.TopicList, topic)

	// Again if need be: RocketMQ's broker may have had one more registration under way.
	eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, adminClient.DeleteTopic(t.Context(), admin.WithTopicDelete(topic),
			admin.WithBrokerAddrDelete(brokerAddress), admin.WithNameSrvAddr(nameServers)))
		listed, err := adminClient.FetchAllTopicList(t.Context())
		require.NoError(c, err)
		assert.NotContains(c, listed.TopicList, topic)
	})
}

func TestDelayLevel(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	in := listen(t, topic)
	before := time.Now().Truncate(time.Millisecond)
	send(t, newProducer(t), message(topic, "later").WithDelayTimeLevel(2))
	assert.GreaterOrEqual(t, in.await(t, "later")[0].at.Sub(before), 3*time.Second)
}

// byBody decides "commit" and "rollback" at once, and the others when it is asked.
type byBody struct{ committed atomic.Bool }

func (*byBody) ExecuteLocalTransaction(half *primitive.Message) primitive.LocalTransactionState {
	switch string(half.Body) {
	case "commit":
		return primitive.CommitMessageState
	case "rollback":
		return primitive.RollbackMessageState
	}
	return primitive.UnknowState
}

// CheckLocalTransaction commits only once, since RocketMQ delivers a message for each commit.
func (b *byBody) CheckLocalTransaction(half *primitive.MessageExt) primitive.LocalTransactionState {
	switch {
	case string(half.Body) == "commit when asked" && !b.committed.Swap(true):
		return primitive.CommitMessageState
	case string(half.Body) == "rollback when asked":
		return primitive.RollbackMessageState
	}
	return primitive.UnknowState
}

func TestTransactionsAndCheckBack(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	p, err := rocketmq.NewTransactionProducer(&byBody{}, producerOptions(t)...)
	require.NoError(t, err)
	start(t, p)
	for _, body := range []string{"rollback", "commit", "rollback when asked", "commit when asked"} {
		_, err := p.SendMessageInTransaction(t.Context(), message(topic, body))
		require.NoError(t, err)
	}
	listen(t, topic).await(t, "commit", "commit when asked")
}

func TestRequestReply(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	replier := newProducer(t)
	responder := &inbox{verdict: func(request *primitive.MessageExt) consumer.ConsumeResult {
		// A refused reply fails the request, which is made again.
		if reply, err := consumer.CreateReplyMessage(request, nil); err == nil {
			reply.Body = append([]byte("re: "), request.Body...) // CreateReplyMessage drops the body that it is given.
			_, _ = replier.SendSync(context.Background(), reply)
		}
		return consumer.ConsumeSuccess
	}}
	responder.listen(t, topic)

	// The broker may not know a requester until its first heartbeat.
	requester := newProducer(t)
	eventually(t, func(c *assert.CollectT) {
		reply, err := requester.Request(t.Context(), 3*time.Second, message(topic, "ping"))
		require.NoError(c, err)
		assert.Equal(c, "re: ping", string(reply.Body))
	})
}

func TestNamespace(t *testing.T) {
	t.Parallel()
	topic := name(t, "topic")
	createTopic(t, "tenant%"+topic, 1)
	send(t, newProducer(t, producer.WithNamespace("tenant")), message(topic, "hello"))
	listen(t, topic, consumer.WithNamespace("tenant")).await(t, "hello")
	listen(t, "tenant%"+topic).await(t, "hello")
}
