package interop

import (
	"math/rand"
	"strings"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMembersShareATopic(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 4)
	group := consumer.WithGroupName(name(t, "group"))
	members := []*inbox{listen(t, topic, group), listen(t, topic, group)}
	p := newProducer(t)

	// A round goes to each queue once, and splits evenly when the members have settled.
	eventually(t, func(c *assert.CollectT) {
		round := name(t, "round") + "."
		for range 4 {
			send(t, p, message(topic, round))
		}
		count := func(in *inbox) int { return strings.Count(strings.Join(in.bodies(), " "), round) }
		assert.Eventually(c, func() bool { return count(members[0]) == 2 && count(members[1]) == 2 },
			2*time.Second, 20*time.Millisecond)
	})
}

func TestBroadcast(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 2)
	options := []consumer.Option{
		consumer.WithGroupName(name(t, "group")), consumer.WithConsumerModel(consumer.BroadCasting),
	}
	members := []*inbox{listen(t, topic, options...), listen(t, topic, options...)}
	p := newProducer(t)
	for _, body := range numbered("news", 4) {
		send(t, p, message(topic, body))
	}
	for _, member := range members {
		member.await(t, numbered("news", 4)...)
	}
}

func TestTagAndSQLFilters(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	p := newProducer(t)
	for _, body := range []string{"new 500", "paid 5", "new 1", "shipped 50"} {
		tag, total, _ := strings.Cut(body, " ")
		order := message(topic, body).WithTag(tag)
		order.WithProperty("total", total)
		send(t, p, order)
	}

	byTag := &inbox{selector: consumer.MessageSelector{Type: consumer.TAG, Expression: "paid || shipped"}}
	byTag.listen(t, topic)
	bySQL := &inbox{selector: consumer.MessageSelector{Type: consumer.SQL92, Expression: "total > 10"}}
	bySQL.listen(t, topic)
	byTag.await(t, "paid 5", "shipped 50")
	bySQL.await(t, "new 500", "shipped 50")
}

// failEverything starts a new group that asks for every message again, up to its limit.
func failEverything(t *testing.T, topic string, retries int32) (in *inbox, group string) {
	t.Helper()
	group = name(t, "group")
	in = &inbox{verdict: func(*primitive.MessageExt) consumer.ConsumeResult { return consumer.ConsumeRetryLater }}
	member := in.listen(t, topic, consumer.WithGroupName(group), consumer.WithMaxReconsumeTimes(retries))
	// Its heartbeat has made the retry topic. Starting again refreshes its routes, which otherwise takes 30 s.
	awaitQueues(t, "%RETRY%"+group)
	require.NoError(t, member.Start())
	return in, group
}

func TestRetriesEndInADeadLetter(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	in, group := failEverything(t, topic, 2)
	sent := send(t, newProducer(t), message(topic, "poison"))

	for attempt, got := range in.await(t, "poison", "poison", "poison") {
		assert.EqualValues(t, attempt, got.attempt)
		assert.Equal(t, topic, got.Topic)
	}
	awaitQueues(t, "%DLQ%"+group)
	assert.Equal(t, sent.MsgID, listen(t, "%DLQ%"+group).await(t, "poison")[0].MsgId)
}

// The client ignores a refused send-back, so a refusal would lose the message.
func TestLargestMessageIsRetried(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	in, _ := failEverything(t, topic, 1)
	largest := primitive.NewMessage(topic, make([]byte, 4<<20))
	rand.New(rand.NewSource(1)).Read(largest.Body)
	// With its name and the client's unique key, this makes the 32,000 bytes of properties that ringmq takes.
	padding := strings.Repeat("x", 31_949)
	largest.WithProperty("padding", padding)
	send(t, newProducer(t, producer.WithCompressMsgBodyOverHowmuch(8<<20)), largest)

	eventually(t, func(c *assert.CollectT) { assert.Equal(c, 2, len(in.deliveries())) })
	retry := in.deliveries()[1]
	assert.True(t, string(retry.Body) == string(largest.Body), "the body is intact")
	assert.Len(t, retry.GetProperty("padding"), len(padding))
}

func TestOrderlyRetriesInPlace(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 2)
	group := name(t, "group")
	p := newProducer(t, producer.WithQueueSelector(producer.NewHashQueueSelector()))
	for _, body := range []string{"first", "poison", "last"} {
		send(t, p, message(topic, body).WithShardingKey("account-1"))
	}

	in := &inbox{verdict: func(got *primitive.MessageExt) consumer.ConsumeResult {
		if string(got.Body) == "poison" {
			return consumer.SuspendCurrentQueueAMoment
		}
		return consumer.ConsumeSuccess
	}}
	in.listen(t, topic, consumer.WithGroupName(group), consumer.WithConsumerOrder(true),
		consumer.WithMaxReconsumeTimes(1), consumer.WithRebalanceLockInterval(time.Second),
		consumer.WithSuspendCurrentQueueTimeMillis(20*time.Millisecond))
	eventually(t, func(c *assert.CollectT) { assert.Contains(c, in.bodies(), "last") })
	assert.Equal(t, []string{"first", "poison", "poison", "poison", "last"}, in.bodies())
	awaitQueues(t, "%DLQ%"+group)
	listen(t, "%DLQ%"+group).await(t, "poison")
}

func TestPullCommitsForTheGroup(t *testing.T) {
	t.Parallel()
	topic := newTopic(t, 1)
	group := consumer.WithGroupName(name(t, "group"))
	p := newProducer(t)
	for _, body := range numbered("row", 5) {
		send(t, p, message(topic, body))
	}
	puller, err := rocketmq.NewPullConsumer(consumerOptions(t, group)...)
	require.NoError(t, err)
	require.NoError(t, puller.Subscribe(topic, consumer.MessageSelector{}))
	start(t, puller)

	var polled []string
	eventually(t, func(c *assert.CollectT) {
		if request, err := puller.Poll(t.Context(), time.Second); err == nil {
			for _, got := range request.GetMsgList() {
				polled = append(polled, string(got.Body))
			}
			puller.ACK(t.Context(), request, consumer.ConsumeSuccess)
		}
		assert.Equal(c, numbered("row", 5), polled)
	})
	require.NoError(t, puller.PersistOffset(t.Context(), topic))
	require.NoError(t, puller.Shutdown())

	send(t, p, message(topic, "unread"))
	listen(t, topic, group).await(t, "unread")
}
