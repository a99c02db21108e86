#include <stdbool.h>
#include <stddef.h>

struct test_cache;

struct test_cache *test_cache_new(void *hooks);
void *test_cache_notify_function(void);
int test_cache_add(struct test_cache *c, void *addr, size_t len);
bool test_cache_hit(struct test_cache *c);
bool test_cache_holds(struct test_cache *c);
int test_cache_discard(struct test_cache *c, void *addr, size_t len);
void test_cache_stop(struct test_cache *c);
