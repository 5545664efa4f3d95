# The tests of behaviour again: with one daemon over TCP, and with three, of which one is mapped.

set(behaviour
  Admission.* Resize.* StringKeys.*
  Async.* BadInput.* Batches.* Checkpoints.* Clocks.* Collectives.* Commands.* Activity.*
  Eviction.* Features.* Files.* Functions.* FunctionRaces.* Groups.* Growth.* Increments.* Keyed.* Kmeans.* Logreg.* Models.* Multiverso* Paddle.* Pool.*
  Published.* Rabit.* Restart.* Scores.* Search.* Serving.* SingleRows.* Snapshots.* Step.* TableProduct.* Tables.*
  WideAndKeyedRaces.* Word2Vec.TwoWorkers*
  KeyedTables.*/SCALAR Narrow.* NarrowRows.*/SCALAR Optimizers.*/SCALAR Pools.*/SCALAR RowFunctions.*/SCALAR Searches.*/SCALAR)

set(never
  # They look at a table's memory, or at a socket's path.
  Tables.AView* Tables.AReadOnlyHandle* FunctionRaces.AnUpdateKilled* Groups.AMissingRankIsNamedWith*
  # They kill round after round, and a remote death takes two seconds to be believed.
  Files.ALoaderThatIsKilled* Rabit.AJobKilledAtRandom*)
set(not_with_tcp
  Collectives.ARankKilledInside*
  # A stopping daemon may close its port before it can say why.
  Collectives.AWaiterSleeps* Groups.ABarrierEndsWhenTheDaemonDoes)
set(not_with_shards
  # They count on a keyed table's exact capacity, a whole table's size, or one state folder.
  Functions.KeysAreInserted* KeyedTables.Agree* BadInput.AShapeThatCannotBe Kmeans.ANamedJob*)
if(MVD_SANITIZE)  # to save minutes, each is left to the transport that asks more of it
  list(APPEND never Word2Vec.* FunctionRaces.NoFunctionSeesATornRow*)
  list(APPEND not_with_tcp Admission.* Resize.* Commands.* Eviction.* Files.* Growth.* Logreg.* Multiverso* Optimizers.* Paddle.* Pools.* Step.*)
  list(APPEND not_with_shards Clocks.* Collectives.* Groups.* Kmeans.* Rabit.* Restart.* Snapshots.*)
endif()

foreach(transport IN ITEMS tcp shards)
  string(JOIN : wanted ${behaviour})
  string(JOIN : unwanted ${never} ${not_with_${transport}})
  gtest_discover_tests(mvd_tests ${discovery} TEST_PREFIX ${transport}.
    TEST_FILTER ${wanted}-${unwanted} PROPERTIES ENVIRONMENT MVD_TEST_TRANSPORT=${transport})
endforeach()
