/* Multiverso's C interface, on mvd. Link with -lmultiverso.
 *
 * Tables hold floats, row by row, and start at zero. They have no names: every process's n-th
 * creation is the same table. `size` counts elements. A call that fails prints the cause and ends
 * the process with status 1.
 */
#ifndef MULTIVERSO_C_API_H_
#define MULTIVERSO_C_API_H_

/* NOLINTBEGIN(modernize-*): this header is C. */
#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef void* TableHandler;

/* Init, ShutDown and the creation of a table each include a barrier. Init takes the flags that it
 * knows out of its arguments, which may be NULL. */
void MV_Init(int* argc, char* argv[]);
void MV_ShutDown(void);
void MV_Barrier(void);

int MV_NumWorkers(void);
/* Each is -1 if the process does not have that role. One that is no worker gets NULL handles. */
int MV_WorkerId(void);
int MV_ServerId(void);

void MV_NewArrayTable(int size, TableHandler* out);
void MV_GetArrayTable(TableHandler handler, float* data, int size);
void MV_AddArrayTable(TableHandler handler, float* data, int size);
void MV_AddAsyncArrayTable(TableHandler handler, float* data, int size);
void MV_AddArrayTableOption(TableHandler handler, float* data, int size, float lr, float mom,
                            float rho, float lambda);
void MV_AddAsyncArrayTableOption(TableHandler handler, float* data, int size, float lr, float mom,
                                 float rho, float lambda);

void MV_NewMatrixTable(int num_row, int num_col, TableHandler* out);
void MV_GetMatrixTableAll(TableHandler handler, float* data, int size);
void MV_AddMatrixTableAll(TableHandler handler, float* data, int size);
void MV_AddAsyncMatrixTableAll(TableHandler handler, float* data, int size);

void MV_GetMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                             int row_ids_n);
void MV_AddMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                             int row_ids_n);
void MV_AddAsyncMatrixTableByRows(TableHandler handler, float* data, int size, int row_ids[],
                                  int row_ids_n);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif /* MULTIVERSO_C_API_H_ */
